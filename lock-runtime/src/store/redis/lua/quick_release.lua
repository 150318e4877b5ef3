-- Frees locks for as long as each has one holder and nobody waits for it. `release.lua` sees to the
-- rest, and to readers. A semaphore that has had a second holder has leases.

if ARGV[3] ~= 'read' and ARGV[4] == '0' and not string.find(ARGV[5], 'b', 1, true) then
  local count, is_mutex = #ARGV - 5, ARGV[3] == 'mutex'
  local is_semaphore = not is_mutex and ARGV[3] ~= 'write'
  local in_use
  if count == 1 and not is_semaphore then
    in_use = try('EXISTS', own .. 'waiters:' .. KEYS[1])
  elseif count == 1 then
    in_use = try('EXISTS', own .. 'waiters:' .. KEYS[1], own .. 'leases:' .. KEYS[1])
  else
    local names = { unpack(KEYS, 1, count) }
    for i = 1, count do
      names[i] = own .. 'waiters:' .. KEYS[i]
      names[count + i] = is_semaphore and own .. 'leases:' .. KEYS[i] or nil
    end
    in_use = try('EXISTS', unpack(names))
  end
  while in_use == 0 do
    local key = KEYS[place]
    -- Publishing first tells whether Redisson waits while there is still nothing to undo.
    local is_unwanted = is_semaphore
      or reaches_nobody(derived(MUTEX_CHANNEL, key), '0', is_cluster)
        and (is_mutex or reaches_nobody(derived(READ_WRITE_CHANNEL, key), '1', is_cluster))
    if not is_unwanted or try('HDEL', key, ARGV[5 + place]) ~= 1 then
      break
    elseif not is_mutex then
      try('HDEL', key, 'mode')
    end
    if place == count then
      return ARGV[1]
    end
    place = place + 1
  end
end
