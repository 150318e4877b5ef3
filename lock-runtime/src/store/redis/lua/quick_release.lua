-- Frees mutexes for as long as nobody waits for them. `release.lua` sees to the rest.

if ARGV[3] == 'mutex' and ARGV[4] == '0' and (ARGV[5] == 'p' or ARGV[5] == 'pt') then
  local count, waiters = #ARGV - 5, own .. 'waiters:'
  local awaited
  if count == 1 then
    awaited = try('EXISTS', waiters .. KEYS[1])
  else
    local names = { unpack(KEYS, 1, count) }
    for i = 1, count do
      names[i] = waiters .. names[i]
    end
    awaited = try('EXISTS', unpack(names))
  end
  local before, after = MUTEX_CHANNEL, ''
  if ARGV[5] == 'p' then
    before, after = MUTEX_CHANNEL .. '{', '}'
  end
  while awaited == 0 do
    -- Publishing first tells whether Redisson waits while there is still nothing to undo.
    local channel = before .. KEYS[place] .. after
    if try('PUBLISH', channel, '0') ~= 0
      or is_cluster and try('SPUBLISH', channel, '0') ~= 0
      or try('HDEL', KEYS[place], ARGV[5 + place]) ~= 1
    then
      break
    elseif place == count then
      return ARGV[1]
    end
    place = place + 1
  end
end
