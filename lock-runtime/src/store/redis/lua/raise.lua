-- Makes every later stamp exceed ARGV[3].

return { ARGV[1], stamp(tonumber(ARGV[3])) }
