-- Renews a batch of leases. It never creates a key.
--
-- KEYS  a lock for each renewal
-- ARGV  after the first two, the holder's field and the ttl for each. The ttl of a lock that
--       holders share starts with a space.

local function renew(key, field, ttl)
  local is_held = try('HEXISTS', key, field)
  if is_held ~= 1 then
    rethrow_unless_wrong_type(is_held)
    return { 'gone' }
  elseif string.byte(ttl) == 32 then
    extend(key, field, call('HGET', key, 'mode'), string.sub(ttl, 2))
  else
    extend(key, field, 'mutex', ttl)
  end
end

for place = 1, (#ARGV - 2) / 2 do
  perform(place, renew, KEYS[place], ARGV[1 + 2 * place], ARGV[2 + 2 * place])
end

return reply
