-- Makes the requests that usual.lua has left, step by step.
local files = {}

function use(name)
  local file = files[name]
  if not file then
    file = run_file(name)
    files[name] = file
  end
  return file
end

local arrived = now -- apart.lua may set the time back
local trailer

for _, rest in ipairs(left) do
  local mode, _, callers, deadline = unpack(REQUEST, input, rest.request)
  if mode % USUAL >= APART then
    trailer = use('apart')
  end
  mode = mode % APART
  answers = {}
  if arrived > deadline then
    use('failure')(EXPIRED, 1, rest.records, callers)
  elseif mode == ADJUST then
    use('adjust')(rest.record, rest.records)
  else
    repeat
      callers = callers - use('decide')(rest.record, rest.records, mode, callers)
    until callers == 0
  end

  reply[rest.answer] = table.concat(answers)
end

return table.concat(reply, '', 1, answered) .. (trailer and trailer() or '')
