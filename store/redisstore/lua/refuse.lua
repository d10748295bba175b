-- Records what follows from a charge that is not admitted, if it may write, and finds its wait.
return function(step, writes)
  local count, cost, capacity = step.count, step.units, step.capacity
  local banned = step.ban and step.ban.holds > now
  local can_wait = capacity > 0 and cost <= capacity and not has(step, SOFT)
  local full = can_wait and count.used + cost > capacity
  local in_progress = step.progress and use('progress').units(step) or 0
  local crowded = full and not banned and count.used - in_progress + cost <= capacity

  if writes and has(step, COUNT_DENIED) and not (banned and has(step, LOCKOUT)) then
    use('log').count_denied(step)
  end
  if writes and full and not crowded and has(step, HAS_BAN) and not has(step, DRY_RUN) and not has(step, STARTS_NO_BAN) then
    use('ban').start(step)
  end

  local excess = count.used + cost - capacity
  step.wait = can_wait and excess > 0 and step.kind.wait(step, excess) or 0
  if crowded then
    step.status = step.status + CROWDED
    step.wait = math.min(step.wait, SOON)
  end
end
