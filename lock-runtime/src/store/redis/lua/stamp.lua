-- The stamp behind fencing tokens: the server's clock in microseconds, kept above the last stamp.
-- One serves every grant of a script, since none of them can be used before the script ends.

local STAMP_TTL = '86400000'

local stamped
local function stamp(at_least)
  if not stamped then
    local time = call('TIME')
    local micros = time[1] .. string.sub('00000' .. time[2], -6)
    local last = call('SET', own .. 'stamp', micros, 'PX', STAMP_TTL, 'GET')
    local least = math.max((tonumber(last) or 0) + 1, at_least or 0)
    if least > tonumber(micros) then
      micros = string.format('%.0f', least)
      call('SET', own .. 'stamp', micros, 'PX', STAMP_TTL)
    end
    stamped = micros
  end
  return stamped
end
