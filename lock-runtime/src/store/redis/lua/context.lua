-- What every script starts from. A script is this file and some of the others, joined.
--
-- ARGV[1]  the client's id and a number. The reply echoes it, so that it cannot be taken for another's
-- ARGV[2]  how the library's own keys start: the prefix, 0xFF and, on a cluster, the slot's tag

local call, try = redis.call, redis.pcall
local own = ARGV[2]
local is_cluster = string.byte(own, -1) ~= 255

local micros
local function now_micros()
  if not micros then
    local time = call('TIME')
    micros = time[1] * 1000000 + time[2]
  end
  return micros
end

local function now()
  return math.floor(now_micros() / 1000)
end

-- Lua's own conversion keeps only 14 digits, and some servers write round numbers as 1e9.
local function digits(number)
  return string.format('%.0f', number)
end

local function keep_at_least(key, ttl)
  local left = call('PTTL', key)
  call('PEXPIRE', key, left > tonumber(ttl) and digits(left) or ttl)
end

-- The reply lists only the operations that did not simply succeed, as pairs of place and outcome.
local reply = { ARGV[1], 0 }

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
