-- Grants mutexes if all are free and nobody waits for any. `acquire.lua` sees to whatever fails.

if ARGV[3] == 'mutex' and (ARGV[5] == 'q' or ARGV[5] == '') then
  local count, ttl, waiters = #ARGV - 5, ARGV[4], own .. 'waiters:'
  local in_use
  if count == 1 then
    in_use = try('EXISTS', KEYS[1], waiters .. KEYS[1])
  else
    local names = { unpack(KEYS) }
    for i = 1, count do
      names[count + i] = waiters .. KEYS[i]
    end
    in_use = try('EXISTS', unpack(names))
  end
  if in_use == 0 and pcall(stamp) then
    while try('HSET', KEYS[place], ARGV[5 + place], '1') == 1 do
      if try('PEXPIRE', KEYS[place], ttl) ~= 1 then
        try('HDEL', KEYS[place], ARGV[5 + place])
        break
      elseif place == count then
        return { ARGV[1], stamped }
      end
      place = place + 1
    end
  end
end
