-- Goes through the requests of a call, in order.
local files = {}

function use(name)
  local file = files[name]
  if not file then
    file = run_file(name)
    files[name] = file
  end
  return file
end

local trailer = apart == 1 and use('apart')

while input_at < #input do
  local mode, records, callers, deadline, size, at = unpack(REQUEST, input, input_at)
  if deadline > 0 and now > deadline then
    use('failure')(EXPIRED, 1, records, callers)
  elseif mode == ADJUST then
    use('adjust')(at, records)
  else
    repeat
      callers = callers - use('decide')(at, records, mode, callers)
    until callers == 0
  end
  input_at = at + size
end

if trailer then
  reply[#reply + 1] = trailer()
end
return table.concat(reply)
