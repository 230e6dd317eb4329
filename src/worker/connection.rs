//! The agent's connection to the allocator: one batch of requests at a time, never blocking.

use super::backoff::Backoff;
use crate::logic::fleet::address::Address;
use crate::logic::fleet::protocol::{self, Letter, Reply};
use crate::logic::time::{Millis, Monotonic};
use crate::pg::libpq::{self, Connection};
use crate::pg::process::Socket;
use crate::settings;
use std::ffi::{CStr, CString};
use std::thread::JoinHandle;

const EXCHANGE: &CStr = c"CALL idgen.exchange($1, $2, NULL)";
const FIRST_RETRY: Millis = 50;
const LAST_RETRY: Millis = 1000;
/// An allocator that takes longer counts as away, though it is still waited for.
const SLOW: Millis = 2000;

enum Stage {
    Down { retry_at: Monotonic },
    Connecting(JoinHandle<Result<Connection, String>>),
    Idle(Connection),
    Busy { connection: Connection, deadline: Monotonic },
}

pub enum Event {
    Replies(Vec<Reply>),
    /// The connection is closed. A batch that was under way may or may not have been carried out.
    Lost(String),
}

pub struct AllocatorConnection {
    conninfo: CString,
    /// None if the string is malformed.
    address: Option<Address>,
    stage: Stage,
    backoff: Backoff,
    /// When it began to connect, or sent its last batch.
    began: Monotonic,
    has_failed: bool,
}

impl AllocatorConnection {
    pub fn new(conninfo: CString) -> AllocatorConnection {
        let address = libpq::parse(&conninfo).and_then(|options| Address::new(&conninfo.to_string_lossy(), &options));
        AllocatorConnection {
            conninfo,
            address,
            stage: Stage::Down { retry_at: Monotonic::default() },
            backoff: Backoff::new(FIRST_RETRY, LAST_RETRY),
            began: Monotonic::default(),
            has_failed: false,
        }
    }

    pub fn label(&self) -> &str {
        self.address.as_ref().map_or("(malformed)", |address| &address.label)
    }

    pub fn conninfo(&self) -> &CStr {
        &self.conninfo
    }

    pub fn has_password(&self) -> bool {
        self.address.as_ref().is_none_or(Address::has_password)
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.stage, Stage::Idle(_))
    }

    pub fn is_busy(&self) -> bool {
        matches!(self.stage, Stage::Busy { .. })
    }

    pub fn is_away(&self, now: Monotonic) -> bool {
        self.has_failed || self.waited(now) > SLOW
    }

    /// For a connection or a reply.
    pub fn waited(&self, now: Monotonic) -> Millis {
        if self.is_busy() || self.is_connecting() { now - self.began } else { 0 }
    }

    /// When `poll` has something to do though the socket is silent, unless it is idle or connecting.
    pub fn wake_at(&self) -> Monotonic {
        match self.stage {
            Stage::Down { retry_at: at } | Stage::Busy { deadline: at, .. } => at,
            Stage::Connecting(_) | Stage::Idle(_) => Monotonic::default(),
        }
    }

    pub fn is_connecting(&self) -> bool {
        matches!(self.stage, Stage::Connecting(_))
    }

    pub fn socket(&self) -> Option<Socket> {
        match &self.stage {
            Stage::Idle(connection) | Stage::Busy { connection, .. } => Some(connection.socket()),
            _ => None,
        }
    }

    /// Only when idle. Hex keeps one tag that the allocator's encoding lacks from failing the batch.
    pub fn send(&mut self, letters: &[Letter], now: Monotonic) -> Option<Event> {
        let Stage::Idle(mut connection) = self.take_stage() else { unreachable!("checked by the caller") };
        let batch: Vec<_> = letters.iter().map(|letter| hex::encode(protocol::to_json(letter))).collect();
        let parameters =
            [protocol::VERSION.to_string(), batch.join(",")].map(|text| CString::new(text).expect("digits"));
        if let Err(cause) = connection.send(EXCHANGE, &parameters) {
            return Some(self.close(&cause, now));
        }
        self.began = now;
        // Half, so that a caller's wait has room for a second attempt on another host.
        self.stage = Stage::Busy { connection, deadline: now + (settings::grant_timeout() / 2).max(500) };
        None
    }

    pub fn poll(&mut self, now: Monotonic) -> Option<Event> {
        self.advance(now).unwrap_or_else(|cause| Some(self.close(&cause, now)))
    }

    /// Closing is the only answer to a timeout: the reply to a cancelled request proves nothing.
    pub fn close(&mut self, cause: &str, now: Monotonic) -> Event {
        (self.stage, self.has_failed) = (Stage::Down { retry_at: now + self.backoff.pause() }, true);
        Event::Lost(self.address.as_ref().map_or_else(|| cause.into(), |address| address.redact(cause)))
    }

    pub fn reset_backoff(&mut self) {
        self.backoff.reset();
    }

    fn advance(&mut self, now: Monotonic) -> Result<Option<Event>, String> {
        let mut event = None;
        self.stage = match self.take_stage() {
            Stage::Down { retry_at } if retry_at <= now => {
                self.began = now;
                Stage::Connecting(self.connect()?)
            }
            Stage::Connecting(thread) if thread.is_finished() => {
                Stage::Idle(thread.join().expect("connecting does not panic")?)
            }
            Stage::Idle(mut connection) => connection.poll().map(|_| Stage::Idle(connection))?,
            Stage::Busy { mut connection, deadline } => match connection.poll()? {
                Some(answer) => {
                    event = Some(Event::Replies(parse(&answer).ok_or("its reply is not in idgen's protocol")?));
                    self.has_failed = false;
                    Stage::Idle(connection)
                }
                None if now >= deadline => return Err("timed out waiting for its reply".into()),
                None => Stage::Busy { connection, deadline },
            },
            unchanged => unchanged,
        };
        Ok(event)
    }

    fn take_stage(&mut self) -> Stage {
        std::mem::replace(&mut self.stage, Stage::Down { retry_at: Monotonic::default() })
    }

    fn connect(&self) -> Result<JoinHandle<Result<Connection, String>>, String> {
        if self.address.is_none() {
            return Err("idgen.allocator is neither \"local\" nor a valid connection string".into());
        }
        // The string overrides what stands before it, and is overridden by what follows.
        let options = [
            (c"connect_timeout", c"3"),
            (c"target_session_attrs", c"read-write"),
            (c"fallback_application_name", c"idgen"),
            (c"dbname", &self.conninfo),
            (c"client_encoding", c"UTF8"),
        ];
        libpq::connect(options.map(|(keyword, value)| (keyword, value.to_owned())).into())
            .map_err(|error| error.to_string())
    }
}

fn parse(answer: &str) -> Option<Vec<Reply>> {
    answer.split(',').map(|reply| serde_json::from_slice(&hex::decode(reply).ok()?).ok()).collect()
}
