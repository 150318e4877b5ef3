-- A lock's holders: a hash with a field for each, as Redisson keeps them.
--
-- A kind is 'mutex', 'write', 'read' or 'semaphore:<places>'. The hash's field `mode` is its
-- holders' kind; a mutex has none. Where holders share a lock, a sorted set has each one's lease.
-- A semaphore's mode has the count of whoever opened it, but each request goes by its own.
-- Another release of this library may give a semaphore's only holder just the lock's TTL.

-- The value of one of our fields. A waiter to whom the lock was passed does not know of it yet, so
-- its claim may shorten the lease. A holder counts on its lease, which nothing may shorten.
local GRANTED, PASSED = '1', '2'

-- Readers whom Redisson would evict, because they cannot write the keys that it looks for.
local PRIVATE_READ = 'read:private'

-- Stands for the mode when the hash is gone but leases in the sorted set still run. Redisson's reader
-- sets the hash's TTL to its own, so the hash can expire under our readers. They have then lost the
-- lock, but may not know it yet, so only other readers may enter.
local ORPHANED = 'orphaned'

local function is_shared(kind)
  return kind ~= 'mutex' and kind ~= 'write'
end

-- Nil unless the kind is a semaphore's.
local function places_of(kind)
  local places = string.match(kind, 'semaphore:(%d+)')
  return places and tonumber(places)
end

-- A key of another type has no holders. Any other error says nothing about them.
local function rethrow_unless_wrong_type(answer)
  if type(answer) == 'table' and not find(answer.err, 'WRONGTYPE', 1, true) then
    error(answer)
  end
end

local is_cluster = string.byte(own, -1) ~= 255

-- A name that Redisson derives from a lock's key. The braces put it in the key's slot.
local function derived(start, key)
  return find(key, '{', 1, true) and start .. key or start .. '{' .. key .. '}'
end

local function reader_key(key, field, hold)
  return derived('', key) .. ':' .. field .. ':rwlock_timeout:' .. hold
end

local function reader_mode(key)
  local stays_in_slot = not is_cluster or not find(key, '[{}]') or find(key, '^[^{]*{[^}]+}')
  return stays_in_slot and try('EXISTS', reader_key(key, '', 1)) == 0 and 'read' or PRIVATE_READ
end

-- Gives a holder a lease of `ttl` ms from now. The lock lasts as long as its longest lease.
local function set_lease(key, field, mode, ttl)
  if not is_shared(mode) then
    call('PEXPIRE', key, digits(ttl))
    return
  end
  local leases = own .. 'leases:' .. key
  local longest = digits(math.max(call('PTTL', key), ttl))
  -- Always a write: a full server then takes the rest, and replicas have something to confirm.
  call('PEXPIRE', key, longest)
  call('ZADD', leases, digits(now() + ttl), field)
  keep_at_least(leases, longest)
  if mode == 'read' then
    call('SET', reader_key(key, field, 1), '1', 'PX', digits(ttl))
  end
end

-- The milliseconds that a holder's lease has left. For a shared lock that can be negative.
local function lease_left(key, field, mode)
  local ends = is_shared(mode) and call('ZSCORE', own .. 'leases:' .. key, field)
  return ends and ends - now() or call('PTTL', key)
end

-- The same for the first of a shared lock's leases that still run, and its holder. Nil if none does.
local function first_lease_left(key)
  local leases = own .. 'leases:' .. key
  local first = call('ZRANGEBYSCORE', leases, digits(now()), '+inf', 'WITHSCORES', 'LIMIT', '0', '1')
  return first[2] and math.floor(first[2] - now()), first[1]
end

-- The same for the longest, or -1 if there is none.
local function last_lease_left(key)
  local ends = call('ZRANGE', own .. 'leases:' .. key, '-1', '-1', 'WITHSCORES')[2]
  return ends and math.floor(ends - now()) or -1
end

-- Records the lease of a semaphore's only holder, before a second one extends the lock's TTL.
local function record_lone_lease(key)
  if call('HLEN', key) == 2 then
    local fields = call('HKEYS', key)
    local holder = fields[1] == 'mode' and fields[2] or fields[1]
    call('ZADD', own .. 'leases:' .. key, 'NX', digits(expiry(key)), holder)
  end
end

-- `mode` is the lock's present one, or nil if it is free.
local function enter(key, field, kind, mode, ttl, state)
  if mode == ORPHANED then
    mode = nil
  end
  if kind == 'mutex' then
    call('HSET', key, field, state)
  else
    if mode and find(mode, '^semaphore') then
      record_lone_lease(key)
    end
    mode = mode or kind == 'read' and reader_mode(key) or kind
    call('HSET', key, 'mode', mode, field, state)
  end
  set_lease(key, field, mode or kind, ttl)
end

local function has_room(key, kind, mode)
  if not mode then
    return true
  elseif kind == 'read' or kind == PRIVATE_READ then
    return mode == PRIVATE_READ or mode == ORPHANED or mode == kind and reader_mode(key) == 'read'
  end
  local places = places_of(kind)
  return places and places_of(mode) and call('HLEN', key) <= places
end

-- Sets a read lock's TTL to its longest reader's, and frees it if all are dead. Redisson's
-- readers have no other lease. With many readers this is left to the lock's own TTL.
local function trim_readers(key)
  local entries, longest = call('HGETALL', key), math.max(last_lease_left(key) + 1, 0)
  for i = 1, #entries, 2 do
    for hold = 1, math.min(tonumber(entries[i + 1]) or 0, 64) do
      local left = try('PTTL', reader_key(key, entries[i], hold))
      if type(left) ~= 'number' or hold == 64 then
        return
      end
      longest = math.max(longest, left + 1)
    end
  end
  call('PEXPIRE', key, digits(longest))
end

-- Removes the dead holders of a shared lock, and returns whether that leaves it free.
local function sweep(key, mode)
  local leases = own .. 'leases:' .. key
  local dead = call('ZRANGEBYSCORE', leases, '-inf', '(' .. digits(now()), 'LIMIT', '0', '128')
  if #dead > 0 then
    call('HDEL', key, unpack(dead))
    call('ZREM', leases, unpack(dead))
  end
  local holders = call('HLEN', key) - 1
  if holders < 1 then
    call('DEL', key)
    return true
  elseif mode == 'read' and holders <= 4 then
    trim_readers(key)
    return call('EXISTS', key) == 0
  end
  return false
end

-- Returns whether the field was a holder, and whether its going freed the lock.
local function leave(key, field, kind)
  local removed = try('HDEL', key, field)
  rethrow_unless_wrong_type(removed)
  if is_shared(kind) then
    call('ZREM', own .. 'leases:' .. key, field)
  end
  if removed ~= 1 then
    return false, false
  elseif kind == 'mutex' then
    return true, true
  end
  local mode = kind == 'read' and call('HGET', key, 'mode') or kind
  if mode == 'read' then
    try('DEL', reader_key(key, field, 1))
  end
  if call('HLEN', key) <= 1 then
    call('DEL', key)
    return true, true
  end
  return true, sweep(key, mode)
end

-- A few of a hash's fields, each followed by its value: at least two, if it has that many.
local function sample_fields(key)
  local sample, cursor = {}, '0'
  repeat
    local page = call('HSCAN', key, cursor, 'COUNT', '8')
    cursor = page[1]
    for i = 1, math.min(#page[2], 16) do
      sample[#sample + 1] = page[2][i]
    end
  until #sample > 2 or tonumber(cursor) == 0
  return sample
end

local NOT_A_LOCK = 'not a lock'

local function look_for_orphans(key)
  local _, holder = first_lease_left(key)
  return holder and ORPHANED, holder
end

-- Returns the lock's mode and one of its holders, nil if it is free, or NOT_A_LOCK.
local function look(key)
  local ttl = call('PTTL', key)
  if ttl == -2 then
    return look_for_orphans(key)
  elseif ttl == -1 or call('TYPE', key).ok ~= 'hash' then
    return NOT_A_LOCK
  end
  local sample, holder = sample_fields(key), nil
  for i = 1, #sample, 2 do
    if find(sample[i], ':', 1, true) and find(sample[i + 1], '^[1-9]%d*$') then
      holder = sample[i]
    elseif sample[i] ~= 'mode' then
      return NOT_A_LOCK
    end
  end
  local mode = #sample > 2 and call('HGET', key, 'mode') or 'mutex'
  local is_known = mode == 'mutex' or mode == 'write' or mode == 'read' or mode == PRIVATE_READ
  if not holder or not (is_known or find(mode, '^semaphore:%d+$')) then
    return NOT_A_LOCK
  elseif is_shared(mode) and sweep(key, mode) then
    return look_for_orphans(key)
  end
  return mode, holder
end
