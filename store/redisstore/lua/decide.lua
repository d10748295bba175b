-- Decides the charges of a request together, for callers who all ask the same. It admits as
-- many of them as fit, or refuses them all, and returns how many it has answered.
return function(at, records, mode, callers)
  local steps = {false}
  local admitted = mode == DECIDE and callers or 0

  for i = 1, records do
    local step = open_step(at)
    if step.failure then
      use('failure')(step.failure, i, records, callers)
      return callers
    elseif step.status == GONE then
      mode = PEEK
      admitted = 0
    end

    local room = step.capacity - step.count.used
    local fitting = callers
    if step.ban and step.ban.holds > now then
      fitting = 0
    elseif (room < step.units * callers or step.capacity == 0) and not has(step, SOFT) then
      fitting = room > 0 and floor(room / step.units) or 0
    end
    if fitting == 0 then
      step.status = step.status + EXCEEDED
    end
    if fitting < admitted and not has(step, DRY_RUN) then
      admitted = fitting
    end
    steps[i] = step
    at = step.next
  end

  local answered = admitted > 0 and admitted or callers
  for i = 1, records do
    local step = steps[i]
    if admitted == 0 or step.status ~= 0 then
      use('refuse')(step, mode ~= PEEK)
    else
      if step.units > 0 then
        step.status = HAS_RECEIPT
        step.added_until = step.kind.add(step, step.units * admitted, 0)
      end
      if step.flags >= HAS_PROGRESS then
        use('sides').admit(step, step.units * admitted)
      end
    end
    close_step(step, answered, mode ~= PEEK)
  end
  return answered
end
