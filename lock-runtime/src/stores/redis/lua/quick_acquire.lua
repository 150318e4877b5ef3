-- Grants mutexes if all are free and nobody waits for any. `acquire.lua` sees to everything else,
-- and reports any command that fails here.

if ARGV[3] == 'mutex' and (ARGV[5] == 'q' or ARGV[5] == '') then
  local count, ttl = #ARGV - 5, ARGV[4]
  -- Has room for one lock, since growing a table is slow.
  local names = { own .. 'restarted', '', '', '' }
  for i = 1, count do
    local key = KEYS[i]
    names[3 * i - 1], names[3 * i], names[3 * i + 1] = key, own .. 'waiters:' .. key, own .. 'leases:' .. key
  end
  local is_stamped, new_stamp = false, nil
  if try('EXISTS', unpack(names)) == 0 then
    is_stamped, new_stamp = pcall(next_stamp, own .. 'stamp')
  end
  while is_stamped do
    local key, field = KEYS[index], ARGV[5 + index]
    if try('HSET', key, field, '1') ~= 1 then
      break
    end
    -- Set only after a write has worked. Otherwise `acquire.lua` must store a stamp of its own,
    -- because that is the write at which a full server refuses the request.
    stamped = new_stamp
    if try('PEXPIRE', key, ttl) ~= 1 then
      try('HDEL', key, field)
      break
    elseif index == count then
      return ARGV[1] .. stamped
    end
    index = index + 1
  end
end
