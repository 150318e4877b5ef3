//! Runs clients' scripts as Dragonfly would, on a real Redis's data.
//!
//! Dragonfly has Lua 5.4, gives scripts numbers where Redis gives strings, and refuses undeclared
//! keys unless a script's first line allows them.

use std::fmt::Write;
use std::process::Command;

use parking_lot::Mutex;
use redis::{Connection, Value};

use crate::{Process, Proxy, Request, Server};

/// A proxy that runs each `EVAL` in `lua5.4`, and has the server only repeat its result.
///
/// The server never learns a script's hash, so clients always send the source. Scripts are atomic
/// only among the clients of this proxy, whose one thread runs them.
pub fn lua54_proxy(server: &Server) -> Proxy {
    let interpreter = Mutex::new(Interpreter {
        lua: Process::spawn(Command::new("lua5.4").arg(concat!("-e", include_str!("runner.lua")))),
        server: server.connect().expect("the server is up"),
    });
    let proxy = Proxy::start(server.addr());
    proxy.rewrite(move |request| {
        // Passed on as it is, it could land in the middle of a later script.
        if request[0] == b"HDEL" {
            let script = "return redis.pcall('HDEL', KEYS[1], ARGV[1])";
            request.splice(..1, ["EVAL", script, "1"].map(Vec::from));
        }
        if request[0] == b"EVAL" {
            let result = interpreter.lock().run(request);
            *request = vec![b"EVAL".into(), result.into_bytes(), b"0".into()];
        }
    });
    proxy
}

struct Interpreter {
    lua: Process,
    server: Connection,
}

impl Interpreter {
    /// Returns a script that only returns this one's result.
    fn run(&mut self, eval: &Request) -> String {
        let key_count = String::from_utf8_lossy(&eval[2]).parse();
        let (keys, arguments) = eval[3..].split_at(key_count.expect("EVAL has a key count"));
        self.lua.send(&format!(
            "{{source={}, keys={}, arguments={}}}",
            string(&eval[1]),
            table(keys.iter().map(|key| string(key))),
            table(arguments.iter().map(|argument| string(argument))),
        ));
        loop {
            let line = self.lua.line();
            let Some(words) = line.strip_prefix("call ") else {
                return line;
            };
            let mut command = redis::Cmd::new();
            for word in words.split(',') {
                command.arg(from_hex(word));
            }
            let reply = redis::ConnectionLike::req_command(&mut self.server, &command);
            self.lua.send(&literal(&reply.expect("the server answers")));
        }
    }
}

fn from_hex(text: &str) -> Vec<u8> {
    let byte = |start| u8::from_str_radix(&text[start..start + 2], 16).expect("it is hex");
    (0..text.len()).step_by(2).map(byte).collect()
}

/// A reply as a script sees it.
fn literal(reply: &Value) -> String {
    match reply {
        Value::Nil => "false".to_owned(),
        Value::Int(number) => number.to_string(),
        Value::BulkString(bytes) => string(bytes),
        Value::Array(items) => table(items.iter().map(literal)),
        Value::Okay => "{ok='OK'}".to_owned(),
        Value::SimpleString(status) => format!("{{ok={}}}", string(status.as_bytes())),
        Value::ServerError(error) => {
            let text = format!("{} {}", error.code(), error.details().unwrap_or_default());
            format!("{{err={}}}", string(text.as_bytes()))
        }
        other => panic!("RESP2 has no {other:?}"),
    }
}

fn string(bytes: &[u8]) -> String {
    let mut text = String::from('"');
    for &byte in bytes {
        if byte.is_ascii_alphanumeric() || byte == b' ' {
            text.push(byte.into());
        } else {
            write!(text, "\\{byte:03}").expect("a string takes any text");
        }
    }
    text + "\""
}

fn table(items: impl Iterator<Item = String>) -> String {
    format!("{{{}}}", items.collect::<Vec<_>>().join(","))
}
