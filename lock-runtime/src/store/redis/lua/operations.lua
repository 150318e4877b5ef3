-- Running operations one by one, and what they share.

local function report(place, outcome)
  reply[#reply + 1] = place
  reply[#reply + 1] = outcome
end

-- Runs one operation, so that its failure is not that of the others.
local function perform(place, operation, ...)
  local succeeded, outcome = pcall(operation, ...)
  if not succeeded then
    report(place, { 'error', type(outcome) == 'table' and outcome.err or tostring(outcome) })
  elseif outcome then
    report(place, outcome)
  end
end

local function now()
  return math.floor(now_micros() / 1000)
end

local function keep_at_least(key, ttl)
  local left = call('PTTL', key)
  call('PEXPIRE', key, left > tonumber(ttl) and digits(left) or ttl)
end
