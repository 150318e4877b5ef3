-- A resource that checks fencing tokens. It numbers a write, or rejects it if one of its KEYS has
-- seen a higher token. ARGV[1] is the token, padded with zeros: a Lua number would round it.
for _, key in ipairs(KEYS) do
  if ARGV[1] < (redis.call('GET', key) or '') then
    return false
  end
end
for _, key in ipairs(KEYS) do
  redis.call('SET', key, ARGV[1])
end
return redis.call('INCR', 'accepted writes')
