-- Makes the changes of a request, in order. Once the call has done MAX_WORK, it
-- postpones all but its first few changes.
local MAX_WORK = 1000
local ALWAYS_MADE = 2

local made = 0

return function(at, records)
  local failures -- by key: a change must not overtake a failed one on its count
  for _ = 1, records do
    if work > MAX_WORK and made >= ALWAYS_MADE then
      use('failure')(POSTPONED, 1, 1, 1)
    else
      local step = open_step(at)
      step.failure = failures and failures[step.key] or step.failure
      if not step.failure then
        local own = step.kind[step.op]
        if own then
          own(step)
        elseif step.op == SETTLE then
          use('settle')(step)
        else
          use('changes')(step)
        end
      end

      if step.failure then
        use('failure')(step.failure, 1, 1, 1)
      else
        close_step(step, 1, true)
      end
      if step.failure then
        failures = failures or {}
        failures[step.key] = step.failure
      end
      made = made + 1
      at = step.next
    end
  end
end
