-- Releases and acquires in full: those that `quick.lua` has left unsettled.

local BARRED_TTL = '10000'
local SOON = 5

local requests = {}
local function request_at(place)
  local text = ARGV[4 + 2 * place]
  if not requests[text] then
    local kind, ttl, attempt, flags = string.match(text, '^(%S+) (%d+) (%d+) (.*)')
    requests[text] = {
      kind = kind, ttl = ttl, attempt = attempt,
      bars = find(flags, 'b'), passes = find(flags, 'p'),
      queues = find(flags, 'q'), unless_done = find(flags, 'd'),
    }
  end
  return requests[text]
end

local function has_waiters(key)
  return call('EXISTS', own .. 'waiters:' .. key) == 1
end

local function release(key, field, request)
  -- This comes first: a full server refuses a script whose first write could take memory.
  local was_held, is_free = leave(key, field, request.kind)
  if request.ttl ~= '0' then
    call('SET', own .. 'done:' .. key, '1', 'PX', request.ttl)
  end
  local is_queued = has_waiters(key)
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
  elseif mode and mode ~= kind and find(mode, '^semaphore') and find(kind, '^semaphore') then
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

local function acquire(key, field, request)
  if request.unless_done and call('EXISTS', own .. 'done:' .. key) == 1 then
    release(key, field, { kind = request.kind, ttl = '0', passes = true })
    return { 'done' }
  elseif call('EXISTS', key, own .. 'waiters:' .. key) > 0 then
    return acquire_contended(key, field, request)
  end
  stamp()
  enter(key, field, request.kind, nil, request.ttl)
end

if least_stamp > 0 then
  perform(0, function() stamp(least_stamp) end)
end

for _, place in ipairs(unsettled) do
  perform(place, place <= releases and release or acquire, KEYS[place], ARGV[3 + 2 * place], request_at(place))
end

return reply
