//! The driver is polled by hand, over a stream in memory.

use std::io::ErrorKind;

use futures_util::{FutureExt, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter, DuplexStream, duplex};

use super::multiplexer::Driver;
use super::{Cmd, FromValue, KEPT_BYTES, Multiplexer, Replies, Value, cmd};
use crate::store::StoreError;
use crate::stores::common::Address;

struct Peer {
    server: DuplexStream,
    driver: Driver,
}

/// Each direction holds `room` bytes. Like TLS, the client's end writes little until it is flushed.
fn connect(room: usize) -> (Multiplexer, Peer) {
    let (client, server) = duplex(room);
    let stream = Box::new(BufWriter::new(client));
    let (multiplexer, driver) = Multiplexer::new(Address::Unix("test".into()), stream);
    (multiplexer, Peer { server, driver })
}

impl Peer {
    fn has_ended(&mut self) -> bool {
        (&mut self.driver).now_or_never().is_some()
    }

    /// All that the client has to send.
    fn receive(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        while !self.has_ended() && self.server.read_buf(&mut bytes).now_or_never().is_some() {}
        bytes
    }

    fn reply(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            ready(self.server.write_buf(&mut bytes)).unwrap();
            assert!(!self.has_ended());
        }
    }
}

fn ready<T>(future: impl Future<Output = T>) -> T {
    future.now_or_never().expect("it is ready")
}

fn long(length: usize) -> Cmd {
    cmd("ECHO").arg(vec![b'x'; length]).take()
}

fn kind(error: &StoreError) -> ErrorKind {
    let source = error.source.get().unwrap();
    source.downcast_ref::<std::io::Error>().unwrap().kind()
}

fn read(bytes: &[u8]) -> std::io::Result<Value> {
    ready(Replies::new(bytes).next()).unwrap()
}

#[test]
fn a_command_is_encoded_with_each_kind_of_argument() {
    let mut command = cmd("A");
    command.arg(-12).args(["", "b"]);
    command.arg_parts(&[b"\xFF\r", b"", b"\n"]);
    let rest = b"$3\r\n-12\r\n$0\r\n\r\n$1\r\nb\r\n$3\r\n\xFF\r\n\r\n";
    let expected = |start: &[u8]| [start, rest].concat();
    assert_eq!(Cmd::pack([&command]), expected(b"*5\r\n$1\r\nA\r\n"));
    for _ in 0..2 {
        command.replace_start(&cmd("A"), cmd("BB").arg(1));
        let start = b"*6\r\n$2\r\nBB\r\n$1\r\n1\r\n";
        assert_eq!(Cmd::pack([&command]), expected(start));
    }
}

#[test]
fn replies_reach_their_callers_however_the_bytes_are_split() {
    let replies = b"+OK\r\n*3\r\n$4\r\n\r\n-\xFF\r\n$-1\r\n*0\r\n:-7\r\n-ERR a\xFFb\r\n";
    for size in 1..=replies.len() {
        let (client, mut peer) = connect(size);
        let [a, b, c, d] = ["A", "B", "C", "D"].map(cmd);
        let sent = [
            client.send([&a, &b]),
            client.send([]),
            client.send([&c, &d]),
        ];
        assert_eq!(peer.receive(), Cmd::pack([&a, &b, &c, &d]));
        peer.reply(replies);
        let [first, none, last] = sent.map(|replies| ready(replies).unwrap());
        let text = |bytes: &[u8]| Value::BulkString(bytes.into());
        let items = vec![text(b"\r\n-\xFF"), Value::Nil, Value::Array(Vec::new())];
        assert_eq!(first, [text(b"OK"), Value::Array(items)]);
        assert_eq!(none, []);
        let [Value::Int(-7), Value::ServerError(error)] = &last[..] else {
            panic!("{last:?}");
        };
        assert_eq!((error.code(), error.details()), ("ERR", Some("a?b")));
    }
}

#[test]
fn replies_that_nobody_awaits_are_skipped() {
    let (client, mut peer) = connect(1024);
    let [a, b, c] = ["A", "B", "C"].map(cmd);
    client.send_if_idle(&a);
    let (abandoned, awaited) = (client.send([&b, &b]), client.send([&c]));
    client.send_if_idle(&a);
    assert_eq!(peer.receive(), Cmd::pack([&a, &b, &b, &c]));
    peer.reply(b":1\r\n:2\r\n");
    drop(abandoned);
    peer.reply(b":3\r\n:4\r\n");
    assert_eq!(ready(awaited).unwrap(), [Value::Int(4)]);
}

#[test]
fn a_request_that_is_abandoned_in_the_queue_is_never_sent() {
    let (client, mut peer) = connect(1024);
    let commands = [1, 20, 3, 40, 5].map(long);
    let [first, second, third, fourth, fifth] =
        commands.each_ref().map(|command| client.send([command]));
    drop((first, third, fifth));
    assert_eq!(peer.receive(), Cmd::pack([&commands[1], &commands[3]]));
    peer.reply(b":1\r\n:2\r\n");
    assert_eq!(ready(second).unwrap(), [Value::Int(1)]);
    assert_eq!(ready(fourth).unwrap(), [Value::Int(2)]);
}

#[test]
fn a_caller_writes_for_an_idle_driver() {
    let (client, mut peer) = connect(1024);
    assert!(!peer.has_ended());
    let (command, mut written) = (cmd("A"), Vec::new());
    let _sent = client.send([&command]);
    ready(peer.server.read_buf(&mut written)).unwrap();
    assert_eq!(written, Cmd::pack([&command]));
}

#[test]
fn replies_are_read_while_a_write_is_blocked() {
    let (client, mut peer) = connect(16);
    let (first, _blocked) = (client.send([&cmd("A")]), client.send([&long(100_000)]));
    assert!(!peer.has_ended());
    peer.reply(b":1\r\n");
    assert_eq!(ready(first).unwrap(), [Value::Int(1)]);
}

#[test]
fn a_stalled_server_does_not_make_the_queue_grow() {
    let (client, mut peer) = connect(16);
    let command = long(1000);
    let _blocked = client.send([&command]);
    for _ in 0..10_000 {
        assert!(!peer.has_ended());
        client.send_if_idle(&command);
        drop(client.send([&command]));
    }
    assert!(client.capacity() < 20_000, "{}", client.capacity());
}

#[test]
fn buffers_shrink_after_a_burst() {
    let (client, mut peer) = connect(4096);
    let command = long(1_000_000);
    let first = client.send([&command]);
    assert!(!peer.has_ended());
    let second = client.send([&command]);
    assert_eq!(peer.receive(), Cmd::pack([&command, &command]));
    // A command reads as an array.
    peer.reply(&Cmd::pack([&command, &command]));
    assert_eq!(ready(first).unwrap(), ready(second).unwrap());
    assert!(client.capacity() <= KEPT_BYTES);
    let capacities = peer.driver.capacities();
    assert!(capacities.iter().all(|bytes| *bytes <= KEPT_BYTES));
}

#[test]
fn a_dropped_connection_tells_each_caller_whether_its_commands_may_have_run() {
    let (client, mut peer) = connect(1024);
    let command = cmd("A");
    let (answered, sent) = (client.send([&command]), client.send([&command, &command]));
    peer.receive();
    client.stop_writing();
    let queued = client.send([&command]);
    ready(peer.server.write_all(b":1\r\n:2\r\n$5\r\nab")).unwrap();
    ready(peer.server.shutdown()).unwrap();
    assert!(peer.has_ended());
    drop(peer);
    assert_eq!(ready(answered).unwrap(), [Value::Int(1)]);
    let errors = [sent, queued, client.send([&command])].map(|it| ready(it).unwrap_err());
    let may_have_run = errors.each_ref().map(|error| error.may_have_run);
    assert_eq!(may_have_run, [true, false, false]);
    assert_eq!(errors.each_ref().map(kind), [ErrorKind::UnexpectedEof; 3]);
}

#[test]
fn a_dropped_driver_fails_every_caller_and_sends_no_more() {
    let (client, mut peer) = connect(1024);
    let command = cmd("A");
    let sent = client.send([&command]);
    peer.receive();
    client.stop_writing();
    let queued = client.send([&command]);
    drop(peer.driver);
    for replies in [sent, queued, client.send([&command])] {
        let error = ready(replies).unwrap_err();
        assert!(error.may_have_run);
        assert_eq!(kind(&error), ErrorKind::ConnectionAborted);
    }
    assert_eq!(ready(peer.server.read(&mut [0])).unwrap(), 0);
}

#[test]
fn a_reply_that_nobody_asked_for_ends_the_connection() {
    let (client, mut peer) = connect(1024);
    ready(peer.server.write_all(b":1\r\n")).unwrap();
    let queued = client.send([&cmd("A")]);
    assert!(peer.has_ended());
    assert_eq!(kind(&ready(queued).unwrap_err()), ErrorKind::InvalidData);
}

#[tokio::test]
async fn callers_wake_a_driver_that_is_a_task() {
    let (client, Peer { mut server, driver }) = connect(64);
    tokio::spawn(driver);
    tokio::spawn(async move {
        let (mut reader, mut writer) = tokio::io::split(&mut server);
        tokio::io::copy(&mut reader, &mut writer).await
    });
    let client = &client;
    let callers = (0..20_u32).map(|caller| async move {
        for round in 0..20_u32 {
            let command = Cmd::default().arg(caller).arg(round).take();
            let echo = client.send([&command]).await.unwrap().remove(0);
            assert_eq!(FromValue::from_value(echo), Some((caller, round)));
        }
    });
    futures_util::future::join_all(callers).await;
}

#[test]
fn malformed_replies_are_errors() {
    let deep = b"*1\r\n".repeat(100_000);
    let endless_line = vec![b'+'; 100_000];
    let huge = [b"$9999999999999\r\n", b"*9999999999999\r\n"];
    let http = b"HTTP/1.1 400 Bad Request\r\n";
    for bytes in [&deep[..], &endless_line, huge[0], huge[1], http, b"$-2\r\n"] {
        assert_eq!(read(bytes).unwrap_err().kind(), ErrorKind::InvalidData);
    }
}

#[test]
fn replies_before_a_malformed_one_are_delivered() {
    let mut replies = Replies::new(&b":1\r\n:2\r\n$-2\r\n"[..]);
    let mut next = || ready(replies.next()).unwrap();
    assert_eq!([next(), next()].map(Result::unwrap), [1, 2].map(Value::Int));
    assert_eq!(next().unwrap_err().kind(), ErrorKind::InvalidData);
}

#[test]
fn a_number_that_is_out_of_range_is_not_read() {
    let number = |bytes| u16::from_value(read(bytes).unwrap());
    assert_eq!(number(b":7\r\n"), Some(7));
    assert_eq!(number(b"$1\r\n7\r\n"), Some(7));
    assert_eq!(number(b":-2\r\n"), None);
    assert_eq!(number(b":65536\r\n"), None);
}
