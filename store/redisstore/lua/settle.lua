-- Takes units off a charge, ends their progress, and confirms those that count towards a ban.
return function(step)
  local id, time, lapses = unpack(RECEIPT, input, step.at + RECEIPT_AT)
  local ends = step.kind.charge_end(step, id, time)
  if ends <= now then
    -- A lost charge that was final is part of what has been restored.
    if step.status == GONE and lapses == 0 and step.count.state == RESTORED then
      step.kind.take_off(step, step.units)
    end
    return
  end
  if step.units > 0 then
    step.kind.take_off(step, step.units, id, time)
  end
  if step.flags >= HAS_PROGRESS and not step.failure then
    local finished, confirmed, cost = unpack(TERMS, input, step.at + TERMS_AT)
    if step.progress then
      use('progress').finish(step, finished, lapses)
    end
    if confirmed > 0 and has(step, HAS_BAN) then
      use('ban').confirm(step, confirmed, ends, cost)
    end
  end
end
