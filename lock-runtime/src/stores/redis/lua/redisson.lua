-- Redisson's waiters are in no queue. They listen on a channel, and try again at each message.
-- They would seldom find the lock free, so now and then our waiters stand back for them.

local MUTEX_CHANNEL, READ_WRITE_CHANNEL = 'redisson_lock__channel:', 'redisson_rwlock:'

local STAND_BACK_FOR, STAND_BACK_EVERY = 25, 100

-- Publishes a message. A user without channel rights is refused, and must still be able to release.
local function reaches_nobody(channel, message)
  local reached = try('PUBLISH', channel, message)
  -- Redis 6.2 has no sharded channels.
  local sharded = is_cluster and tonumber(try('SPUBLISH', channel, message)) or 0
  return reached == 0 and sharded == 0
end

local function listeners(channel)
  local classic = try('PUBSUB', 'NUMSUB', channel)[2] or 0
  return classic + (is_cluster and try('PUBSUB', 'SHARDNUMSUB', channel)[2] or 0)
end

local function is_awaited_on(channel, message, is_free)
  -- A subscriber to a pattern is reached too, but is no waiter.
  return not (is_free and reaches_nobody(channel, message)) and listeners(channel) > 0
end

-- Wakes Redisson's waiters if the lock is now free, and returns whether there seem to be any.
local function announce(key, kind, is_free)
  local message = kind == 'read' and '0' or '1'
  local as_mutex = is_free and is_awaited_on(derived(MUTEX_CHANNEL, key), '0', true)
  local is_read_write = kind ~= 'mutex' and not find(kind, '^semaphore')
  return is_read_write and is_awaited_on(derived(READ_WRITE_CHANNEL, key), message, is_free) or as_mutex
end

local function since_standing_back(key)
  local began = call('HGET', own .. 'waiters:' .. key, 'stood back')
  return began and math.abs(now() - began) or math.huge
end

local function is_standing_back(key)
  return since_standing_back(key) < STAND_BACK_FOR
end

-- What follows a holder's leaving: the lock goes to Redisson's waiters or to ours.
local function offer(key, is_awaited_by_redisson, is_queued)
  if is_awaited_by_redisson and since_standing_back(key) >= STAND_BACK_EVERY then
    local waiters = own .. 'waiters:' .. key
    call('HSET', waiters, 'stood back', digits(now()))
    keep_at_least(waiters, digits(STAND_BACK_EVERY))
  end
  if not is_queued then
    return
  elseif not is_standing_back(key) then
    pass_on(key)
  elseif front(key) then
    -- Someone must be awake to take the lock if Redisson does not.
    notify(front(key))
  end
end
