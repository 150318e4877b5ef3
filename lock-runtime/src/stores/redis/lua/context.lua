--!df flags=allow-undeclared-keys
-- The line above must come first. It lets Dragonfly use keys that are not in KEYS, and is a comment
-- to other servers. Dragonfly also has Lua 5.4 in place of 5.1, and gives times and scores as numbers.
--
-- What every script starts from. A script is this file and some of the others, joined.
--
-- KEYS     the locks
-- ARGV[1]  the client's id and a number. The reply echoes it, so that it cannot pass for another's
-- ARGV[2]  how the library's own keys start: the prefix, 0xFF and, on a cluster, the slot's tag
--
-- A script that acquires, renews or releases makes the same request for each of its locks:
--
-- ARGV[3]  the kind of lock
-- ARGV[4]  a TTL in milliseconds
-- ARGV[5]  flags
-- then each lock's holder, as its field
-- then, under some flags, an extra argument for each lock.
--
-- The reply is the echo joined to the stamp of any grants, and then an index and an outcome for each
-- lock that was not a plain success. If all were, it is that first text alone.
--
-- Lua makes a script's functions anew at each call, which costs more than a few commands do. So
-- the `quick` files settle the usual case, a mutex that nobody else wants, before those are reached.
-- The functions that those need use no outer local, each of which would be another allocation.

local KEYS, ARGV, call, try = KEYS, ARGV, redis.call, redis.pcall
local own = ARGV[2]
local unpack = table.unpack or unpack -- luacheck: read globals table.unpack

-- The first lock that is not settled yet.
local index = 1
