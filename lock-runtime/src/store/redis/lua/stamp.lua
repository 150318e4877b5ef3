-- The stamp behind fencing tokens: the server's clock in microseconds, kept above the last stamp.
-- One serves every grant of a script, since none of them can be used before the script ends.

local STAMP_TTL = '86400000'

local stamped
local function stamp(at_least)
  if not stamped then
    local key, next_stamp = own .. 'stamp', math.max(now_micros(), at_least or 0)
    local text = digits(next_stamp)
    local last = tonumber(call('SET', key, text, 'PX', STAMP_TTL, 'GET'))
    if last and last >= next_stamp then
      next_stamp = last + 1
      text = digits(next_stamp)
      call('SET', key, text, 'PX', STAMP_TTL)
    end
    stamped, reply[2] = text, next_stamp
  end
  return stamped
end
