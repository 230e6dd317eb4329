//! What being a member costs, and what an allocator can bear.

use crate::cost::{self, Subject};
use crate::{SETTINGS, header, median, ratio};
use idgen_tests::letters::{HandDriven, PROTOCOL};
use idgen_tests::server::NO_RESERVE;
use idgen_tests::{Link, Proxy, Server};
use serde_json::{Value, json};
use std::time::{Duration, Instant, SystemTime};

pub fn run(allocator: &Server) {
    allocator.sql("SELECT segment_create('t'), segment_create('far'), segment_create('load')");
    let member = Server::member(allocator.port, &[SETTINGS]);
    header(&["net cost of a call, ns", "local", "member", "member / local"]);
    for call in ["segment_next('t')", "snowflake_next()"] {
        for clients in [1, 2] {
            let costs = cost::measure(&[allocator, &member].map(|server| Subject::over_numbers(server, call)), clients);
            let (local, member) = (&costs[0], &costs[1]);
            println!(
                "| {call}, {clients} client(s) | {:.1} | {:.1} | {:.2} |",
                median(local),
                median(member),
                ratio(member, local)
            );
        }
    }
    distant(allocator);
    capacity(allocator);
    resumption();
}

fn distant(allocator: &Server) {
    let link = Proxy::to(allocator.port);
    link.set(Link::Open(50));
    let member = Server::member(link.port, &[SETTINGS]);
    let mut session = member.connect();
    header(&["100,000 IDs a second, 50 ms from the allocator", "grants", "calls that waited", "step"]);
    let mut before = [0, 0];
    for (label, seconds) in [("first 2 s", 2), ("next 25 s", 25)] {
        let started = Instant::now();
        for tick in 1..=seconds * 100 {
            session.sql("SELECT max(segment_next('far')) FROM generate_series(1, 1000)");
            std::thread::sleep((started + Duration::from_millis(10 * tick)).saturating_duration_since(Instant::now()));
        }
        let [grants, waits, step] = ["grants", "waits", "current_step"]
            .map(|column| session.number(&format!("SELECT {column} FROM idgen.segment_status")));
        println!("| {label} | {} | {} | {step} |", grants - before[0], waits - before[1]);
        before = [grants, waits];
    }
}

/// Speaks the members' protocol, one request at a time, against a registry that fills up.
fn capacity(allocator: &Server) {
    const MEMBERS: usize = 1000;
    let lease = |member: &HandDriven| {
        let clock = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
        let layout = json!({"epoch": 1_767_225_600_000u64, "node_bits": 10, "sequence_bits": 12});
        json!({"lease": {"holder": member.id, "name": "m", "layout": layout, "lease_time": 600_000, "reserve": 0, "clock": clock, "reached": 0}})
    };
    let members: Vec<_> = (0..MEMBERS).map(|_| HandDriven::join(allocator)).collect();
    let mut session = allocator.connect();
    let joining =
        crate::seconds(|| members.iter().for_each(|member| exchange(&mut session, member.letter(&lease(member)))));
    header(&["requests a second at the allocator", "1 connection", "8 connections"]);
    println!("| new lease, filling 1,000 numbers | {:.0} | |", MEMBERS as f64 / joining);
    type Kind<'a> = &'a (dyn Fn(&HandDriven) -> Value + Sync);
    let kinds: [(&str, Kind); 3] = [
        ("segment grant", &|_| json!({"grant": {"tag": "load", "step": 1000, "least": 1, "above": 0}})),
        ("lease renewal", &lease),
        ("heartbeat", &HandDriven::hello),
    ];
    for (name, request) in kinds {
        let [one, eight] = [1, 8].map(|connections| {
            let started = Instant::now();
            let client = || {
                let mut session = allocator.connect();
                (0..)
                    .take_while(|_| started.elapsed().as_secs() < 3)
                    .map(|_| &members[rand::random_range(0..MEMBERS)])
                    .map(|member| exchange(&mut session, member.letter(&request(member))))
                    .count()
            };
            let served: usize = std::thread::scope(|scope| {
                let clients: Vec<_> = (0..connections).map(|_| scope.spawn(client)).collect();
                clients.into_iter().map(|client| client.join().unwrap()).sum()
            });
            served / 3
        });
        println!("| {name} | {one} | {eight} |");
    }
}

/// From the allocator's first connection to a member's first new block.
fn resumption() {
    let mut allocator = Server::local(&[SETTINGS]);
    let address = Proxy::to(allocator.port);
    let [staying, mut gone] = [(); 2].map(|()| Server::member(address.port, &[SETTINGS, NO_RESERVE]));
    // More than a member can have cached.
    let grant = |member: &Server| crate::seconds(|| drop(member.await_value("SELECT segment_reserve('t', 3000000)")));
    [&staying, &gone].into_iter().for_each(|member| _ = grant(member));
    gone.crash();
    header(&["grants resume, with one member down for good", "seconds"]);
    let standby = allocator.standby(allocator.port, &[]);
    allocator.crash();
    allocator.boot();
    println!("| after a restart | {:.1} |", grant(&staying));
    standby.catch_up_with(&allocator);
    allocator.crash();
    standby.promote();
    address.retarget(standby.port);
    println!("| after a failover | {:.1} |", grant(&staying));
}

/// Repeats a request that meets a lock, as a member does.
fn exchange(session: &mut idgen_tests::Session, letter: Value) {
    let call = format!("CALL idgen.exchange({PROTOCOL}, '{}', NULL)", hex::encode(letter.to_string()));
    loop {
        let reply: Value = serde_json::from_slice(&hex::decode(session.sql(&call)).unwrap()).unwrap();
        match reply.get("failed") {
            Some(failure) => assert_eq!(failure["sqlstate"], "55P03", "{failure}"),
            None => return assert!(reply.get("later").is_none(), "{reply}"),
        }
    }
}
