-- Gives up holds, or places in the queue. The TTL is that of a done marker to leave, or 0.
--
-- Flags  b: leave a tombstone, which refuses an attempt that may still arrive
--        f: finish what `plain_release.rs` began. It has removed the holder, or may have
--        n: do not wake Redisson's waiters
--        v: the extra argument is a value for the done marker
--        g: give the lock back to the ticket that it resumed. The extra argument is empty
--        t: remove that ticket, if it is still here. The extra argument is how its field starts

local TOMBSTONE_TTL = '10000'

local kind, done_ttl = ARGV[3], ARGV[4]
local leaves_tombstone = find(ARGV[5], 'b')
local follows_plain = find(ARGV[5], 'f')
local wakes_redisson = not find(ARGV[5], 'n')
local extra_flag = string.match(ARGV[5], '[vgt]')

-- A holder that has lost the lock must not change a value that others may have been given, nor
-- put its own before that of the present holder. It then leaves an empty one.
local function marker(key, value, was_held)
  if not was_held then
    local present = call('GET', own .. 'done:' .. key) or '1'
    if #present > 1 or not value then
      return present
    elseif look(key) then
      return '='
    end
  end
  return value and '=' .. value or '1'
end

-- Each acquisition writes its marker once. Otherwise: the reply to a release is lost, an operator
-- clears the marker, and the release is sent again and brings it back.
local function mark_done(key, field, value, was_held)
  local receipt = own .. 'completed:' .. field
  if call('EXISTS', receipt) == 0 then
    -- A holder that lost the lock may complete after its successor has.
    local done = own .. 'done:' .. key
    local ttl = math.max(call('PTTL', done), tonumber(done_ttl))
    call('SET', done, marker(key, value, was_held), 'PX', digits(ttl))
    call('SET', receipt, '1', 'PX', digits(done_ttl + TOMBSTONE_TTL))
  end
end

local function wake(key, was_held, is_free, is_queued)
  local is_vacant = is_free or kind == 'mutex' and call('EXISTS', key) == 0
  local is_awaited = false
  if wakes_redisson and (was_held or is_free or follows_plain) then
    is_awaited = announce(key, kind, is_free or follows_plain)
  elseif wakes_redisson and is_vacant then
    -- An earlier try may have been cut off between its plain `HDEL` and its `PUBLISH`.
    announce(key, kind, true)
  end
  -- If Redisson has come in since, our first waiter has to start listening for its release.
  if follows_plain and not is_vacant and is_queued and front(key) then
    notify(front(key))
  end
  if is_awaited or is_queued then
    offer(key, is_awaited, is_queued)
  end
end

local function release(key, field, extra)
  local is_restored = extra_flag == 'g' and restore_ticket(key, field)
  -- A shared lock keeps an expired holder's field until someone sweeps it.
  local has_expired = is_shared(kind) and lease_left(key, field, kind) < 0
  -- This is the first write: a full server refuses a script whose first write could take memory.
  local was_held, is_free = leave(key, field, kind)
  local had_ticket = extra_flag == 't' and remove_ticket(key, field, extra, kind)
  if done_ttl ~= '0' then
    mark_done(key, field, extra_flag == 'v' and extra, was_held and not has_expired)
  end
  -- One command finds that a brief, uncontended hold has neither.
  local details = own .. 'details:' .. field
  local found = call('EXISTS', own .. 'waiters:' .. key, details)
  local is_queued = found > 0 and found > call('DEL', details)
  if is_queued and not was_held then
    dequeue(key, field)
  end
  if leaves_tombstone then
    call('SET', own .. 'barred:' .. field, '1', 'PX', TOMBSTONE_TTL)
    -- Only an acquire that finds waiters looks for the tombstone.
    call('HSET', own .. 'waiters:' .. key, 'barred', '1')
    keep_at_least(own .. 'waiters:' .. key, TOMBSTONE_TTL)
  end
  wake(key, was_held, is_free or had_ticket, is_queued)
  return (has_expired or not (was_held or follows_plain or is_restored)) and { 'gone' }
end

return perform(release, count_locks('[vgt]'))
