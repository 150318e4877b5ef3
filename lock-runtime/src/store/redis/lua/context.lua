-- What every script starts from. A script is this file and some of the others, joined.
--
-- ARGV[1]  the client's id and a number. The reply echoes it, so that it cannot pass for another's
-- ARGV[2]  how the library's own keys start: the prefix, 0xFF and, on a cluster, the slot's tag

local KEYS, ARGV, call, try, find = KEYS, ARGV, redis.call, redis.pcall, string.find
local own = ARGV[2]
local is_cluster = string.byte(own, -1) ~= 255

-- The echo, the stamp of any grants, and then a place and an outcome for each operation that did
-- not simply succeed.
local reply = { ARGV[1], 0 }

local micros
local function now_micros()
  if not micros then
    local time = call('TIME')
    micros = time[1] * 1000000 + time[2]
  end
  return micros
end

-- Lua's own conversion keeps only 14 digits, and some servers write round numbers as 1e9.
local function digits(number)
  return string.format('%.0f', number)
end

-- Redisson's way to put a derived name in the slot of `key`.
local function derived(before, key, after)
  if find(key, '{', 1, true) then
    return before .. key .. after
  end
  return before .. '{' .. key .. '}' .. after
end

-- Publishes to Redisson's waiters, and returns whether any on this node listened. A user without
-- channel rights is refused, and must still be able to release.
local function wake_redisson(channel, message)
  local classic = try('PUBLISH', channel, message)
  local sharded = is_cluster and try('SPUBLISH', channel, message)
  return classic ~= 0 and type(classic) == 'number' or sharded ~= 0 and type(sharded) == 'number'
end

local MUTEX_CHANNEL = 'redisson_lock__channel:'
