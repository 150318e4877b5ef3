-- A ticket is an exclusive lock's holder that nobody renews. It takes the place of the guard that is
-- handed over, and whoever resumes it takes the ticket's.

local function starts_with(text, start)
  return string.sub(text, 1, #start) == start
end

-- The new field comes first, since a hash without fields is deleted.
local function replace_holder(key, holder, field, ttl)
  call('HSET', key, field, GRANTED)
  call('HDEL', key, holder)
  call('PEXPIRE', key, digits(ttl))
end

local function take_over(key, holder, field, ttl, is_ticket)
  if is_ticket then
    call('SET', own .. 'resumed:' .. field, holder, 'PX', digits(math.max(call('PTTL', key), 1)))
  end
  replace_holder(key, holder, field, ttl)
end

-- Gives the lock back to the ticket that this field resumed, and returns whether it did.
local function restore_ticket(key, field)
  local record = own .. 'resumed:' .. field
  local ticket, left = call('GET', record), call('PTTL', record)
  local is_restored = left > 0 and try('HGET', key, field) == GRANTED
  call('DEL', record)
  if is_restored then
    replace_holder(key, field, ticket, left)
  end
  return is_restored
end

-- Removes the ticket whose field starts so, and returns whether it still had the lock.
local function remove_ticket(key, field, ticket_start, kind)
  call('DEL', own .. 'resumed:' .. field)
  local mode, holder = look(key)
  if mode ~= kind then
    return false
  end
  -- A rival that has resumed it on this node alone would bring it back.
  local record = own .. 'resumed:' .. holder
  if starts_with(call('GET', record) or '', ticket_start) then
    call('DEL', record)
  end
  return starts_with(holder, ticket_start) and leave(key, holder, kind)
end
