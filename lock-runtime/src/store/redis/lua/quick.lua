-- Performs a batch of releases, and then one of acquires.
--
-- KEYS     a lock for each operation
-- ARGV[3]  how many of the operations are releases
-- ARGV[4]  a stamp that all later ones must exceed, or 0
-- then, for each operation, the holder's field and a request:
--   release  '<kind> <done marker's ttl, or 0> 0 <flags>'  b: bar stragglers, p: pass the lock on
--   acquire  '<kind> <ttl> <attempt> <flags>'              q: queue if refused, d: unless done
--
-- This file settles the usual case, a mutex that nobody else wants. It leaves anything else, and
-- anything that fails, to `batch.lua`. Lua makes a script's functions anew at each call, so merely
-- reaching that file costs more than all of this one.

local releases, operations = tonumber(ARGV[3]), (#ARGV - 4) / 2
local least_stamp = tonumber(ARGV[4])
local unsettled = {}

if least_stamp > 0 and not pcall(stamp, least_stamp) then
  for place = 1, operations do
    unsettled[place] = place
  end
else
  -- One command spares the usual batch a check for each key.
  local waiters, names = own .. 'waiters:', {}
  for place = 1, operations do
    names[place] = waiters .. KEYS[place]
  end
  for place = releases + 1, operations do
    names[operations + place - releases] = KEYS[place]
  end
  local is_quiet = operations > 1 and try('EXISTS', unpack(names)) == 0

  for place = 1, releases do
    local key = KEYS[place]
    if not (
      ARGV[4 + 2 * place] == 'mutex 0 0 p'
      and (is_quiet or try('EXISTS', names[place]) == 0)
      and not wake_redisson(derived(MUTEX_CHANNEL, key, ''), '0')
      and try('HDEL', key, ARGV[3 + 2 * place]) == 1
    ) then
      unsettled[#unsettled + 1] = place
    end
  end

  local seen, request, ttl = {}, nil, nil
  for place = releases + 1, operations do
    local key, field = KEYS[place], ARGV[3 + 2 * place]
    if ARGV[4 + 2 * place] ~= request then
      request = ARGV[4 + 2 * place]
      ttl = string.match(request, '^mutex (%d+) %d+ q?$')
    end
    local is_taken = ttl
      and not seen[key]
      and (is_quiet or try('EXISTS', key, names[place]) == 0)
      and (stamped or pcall(stamp))
      and try('HSET', key, field, '1') == 1
    if is_taken and try('PEXPIRE', key, ttl) ~= 1 then
      try('HDEL', key, field)
      is_taken = false
    end
    if not is_taken then
      unsettled[#unsettled + 1] = place
    end
    seen[key] = true
  end

  if #unsettled == 0 then
    return reply
  end
end
