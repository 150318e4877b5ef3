-- Performs a batch of releases, and then one of acquires.
--
-- KEYS     a lock for each operation
-- ARGV[3]  how many of the operations are releases
-- ARGV[4]  a stamp that all later ones must exceed, or 0
-- then, for each operation, the holder's field and a request:
--   release  '<kind> <done marker's ttl, or 0> 0 <flags>'  b: bar stragglers, p: pass the lock on
--   acquire  '<kind> <ttl> <attempt> <flags>'              q: queue if refused, d: unless done

local BARRED_TTL = '10000'
local SOON = 5

local requests = {}
local function request_at(place)
  local text = ARGV[4 + 2 * place]
  if not requests[text] then
    local kind, ttl, attempt, flags = string.match(text, '^(%S+) (%d+) (%d+) (.*)')
    requests[text] = {
      kind = kind, ttl = ttl, attempt = attempt,
      bars = string.find(flags, 'b'), passes = string.find(flags, 'p'),
      queues = string.find(flags, 'q'), unless_done = string.find(flags, 'd'),
    }
  end
  return requests[text]
end

local function has_waiters(key)
  return call('EXISTS', own .. 'waiters:' .. key) == 1
end

-- `is_quiet` says that the batch found no waiters for any of its keys.
local function release(key, field, request, is_quiet)
  -- This comes first: a full server refuses a script whose first write could take memory.
  local was_held, is_free = leave(key, field, request.kind)
  if request.ttl ~= '0' then
    call('SET', own .. 'done:' .. key, '1', 'PX', request.ttl)
  end
  local is_queued = not is_quiet and has_waiters(key)
  if is_queued then
    dequeue(key, field)
  end
  if request.bars then
    call('SET', own .. 'barred:' .. field, '1', 'PX', BARRED_TTL)
    -- Only an acquire that finds waiters looks for the bar.
    call('HSET', own .. 'waiters:' .. key, 'barred', '1')
    keep_at_least(own .. 'waiters:' .. key, BARRED_TTL)
  end
  local is_awaited = was_held and announce(key, request.kind, is_free)
  if request.passes and (is_awaited or is_queued) then
    offer(key, is_awaited, is_queued)
  end
  return not was_held and { 'gone' }
end

local function refuse(key, field, request)
  if request.queues then
    enqueue(key, field, request)
  -- Being a write, this fails on a demoted primary, whose refusal would mean nothing.
  elseif dequeue(key, field) then
    pass_on(key)
  end
  local mode, holder = look(key)
  if not mode then
    return { 'refused', '', SOON }
  end
  local retry_in = call('PTTL', key)
  if is_shared(mode) then
    local first_expiry = call('ZRANGE', own .. 'leases:' .. key, '0', '0', 'WITHSCORES')[2]
    retry_in = math.min(retry_in, first_expiry and first_expiry - now() or math.huge)
    if is_standing_back(key) or spare_steps <= 0 then
      retry_in = SOON
    end
  end
  return { 'refused', holder or '', math.max(retry_in, 0) + 1 }
end

local function acquire_contended(key, field, request)
  local kind, mode = request.kind, look(key)
  if mode == NOT_A_LOCK then
    return { 'not a lock' }
  elseif mode and call('HEXISTS', key, field) == 1 then
    stamp()
    extend(key, field, mode, request.ttl)
    if is_shared(kind) then
      pass_on(key)
    end
    return nil
  elseif mode and mode ~= kind and string.find(mode, '^semaphore') and string.find(kind, '^semaphore') then
    return { 'other count', string.match(mode, '%d+') }
  end

  local is_queued = has_waiters(key)
  if is_queued then
    if call('EXISTS', own .. 'barred:' .. field) == 1 then
      return { 'refused', '', SOON }
    elseif mode and not is_shared(mode) or request.queues and is_standing_back(key) or not pass_on(key, field) then
      return refuse(key, field, request)
    end
    mode = look(key)
  end
  if not has_room(key, kind, mode) then
    return refuse(key, field, request)
  end
  stamp()
  enter(key, field, kind, mode, request.ttl)
  if is_queued then
    dequeue(key, field)
    if is_shared(kind) then
      pass_on(key)
    end
  end
end

local function acquire(key, field, request, is_untouched)
  if request.unless_done and call('EXISTS', own .. 'done:' .. key) == 1 then
    release(key, field, { kind = request.kind, ttl = '0', passes = true }, false)
    return { 'done' }
  elseif not is_untouched and call('EXISTS', key, own .. 'waiters:' .. key) > 0 then
    return acquire_contended(key, field, request)
  end
  stamp()
  enter(key, field, request.kind, nil, request.ttl)
end

-- One command that spares the usual batch a check for each key.
local function none_exist(first, last, with_locks)
  local names, count = {}, last - first + 1
  if count < 2 then
    return false
  end
  for i = 1, count do
    names[i] = own .. 'waiters:' .. KEYS[first + i - 1]
  end
  for i = 1, with_locks and count or 0 do
    names[count + i] = KEYS[first + i - 1]
  end
  return try('EXISTS', unpack(names)) == 0
end

local releases, operations = tonumber(ARGV[3]), (#ARGV - 4) / 2

if ARGV[4] ~= '0' then
  perform(0, function() stamp(tonumber(ARGV[4])) end)
end

local is_quiet = none_exist(1, releases, false)
for place = 1, releases do
  perform(place, release, KEYS[place], ARGV[3 + 2 * place], request_at(place), is_quiet)
end

local all_free, touched = none_exist(releases + 1, operations, true), {}
for place = releases + 1, operations do
  local key = KEYS[place]
  perform(place, acquire, key, ARGV[3 + 2 * place], request_at(place), all_free and not touched[key])
  touched[key] = true
end

return reply
