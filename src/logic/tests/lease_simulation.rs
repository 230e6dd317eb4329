//! A deterministic simulation of 1,023 members and the real lease logic. Clocks are skewed and
//! jump, requests come late, replies are lost, members crash, freeze and leave, and the allocator
//! fails over to a lagging copy. No two members may ever think that they hold the same range.

use super::{LAYOUT, T};
use crate::logic::draw::pick::Residue;
use crate::logic::draw::snowflake::{Generator, Moment, Policy};
use crate::logic::fleet::lease::{self, Claim, Entry, Lease, Registrar};
use crate::logic::time::{Monotonic, UnixTime};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use std::collections::BTreeMap;
use uuid::Uuid;

const LEASE_TIME: i64 = 20_000;
const SKIP: u32 = 64;

struct Member {
    holder: Uuid,
    pin: Option<u32>,
    skew: i64,
    frozen_until: UnixTime,
    generator: Generator,
    lease: Option<Lease>,
}

enum Message {
    Claim(usize, Claim),
    Release(Uuid, UnixTime),
}

struct World {
    rng: StdRng,
    now: UnixTime,
    allocator: Registrar,
    registry: Vec<Entry>,
    members: Vec<Member>,
    delayed: Vec<Message>,
    /// Every range that a holder was ever free to issue in, by node and start.
    ranges: BTreeMap<(u32, UnixTime, Uuid), UnixTime>,
    issued: usize,
}

impl World {
    fn new_member(&mut self, index: usize) -> Member {
        // Two members contend for each of twenty pins.
        let pin = (index < 40).then_some(1000 + index as u32 / 2);
        let (holder, skew) = (Uuid::from_u128(self.rng.random()), self.rng.random_range(-4000..4000));
        Member { holder, pin, skew, frozen_until: T, generator: Generator::closed(), lease: None }
    }

    fn step(&mut self, index: usize) {
        let member = &mut self.members[index];
        if member.frozen_until > self.now {
            return;
        }
        let clock = self.now + member.skew;
        if let Ok(id) = member.generator.next(
            LAYOUT,
            Policy::Logical,
            Residue::ANY,
            Moment { now: clock, monotonic: Monotonic(self.now.0), random: 0 },
        ) {
            let (parts, lease) = (LAYOUT.unpack(id), member.lease.unwrap());
            assert!(parts.node == lease.node && (lease.from..lease.until).contains(&parts.time));
            self.issued += 1;
        }
        let Member { holder, pin, .. } = *member;
        // Pins are where takeovers happen, so their holders are the least reliable.
        match self.rng.random_range(0..if pin.is_some() { 40 } else { 400 }) {
            0 => self.members[index] = self.new_member(index),
            1 => {
                let reached = member.generator.close(LAYOUT);
                if let Some(Lease { node, from, until }) = member.lease {
                    self.ranges.insert((node, from, holder), until.min(reached + 1));
                }
                self.members[index] = self.new_member(index);
                self.send(Message::Release(holder, reached));
            }
            2 | 3 => member.frozen_until = self.now + self.rng.random_range(0..2 * LEASE_TIME),
            4 => member.skew = self.rng.random_range(-60_000..60_000),
            5..12 => member.skew = self.rng.random_range(-4000..4000),
            _ => {
                let reached = member.generator.reached(LAYOUT);
                let claim = Claim {
                    holder,
                    name: String::new(),
                    pin,
                    layout: LAYOUT,
                    lease_time: LEASE_TIME,
                    clock,
                    reached,
                    held: member.lease,
                };
                self.send(Message::Claim(index, claim));
            }
        }
    }

    fn send(&mut self, message: Message) {
        if self.rng.random_bool(0.05) {
            return self.delayed.push(message);
        }
        if let Some((index, granted)) = self.serve(message)
            && self.rng.random_bool(0.8)
        {
            let member = &mut self.members[index];
            let (lease, is_new) = lease::accept(member.lease, granted);
            if is_new {
                member.generator.close(LAYOUT);
                member.generator.open(LAYOUT, lease.node, lease.from);
            }
            member.generator.extend(LAYOUT, lease.until);
            member.lease = Some(lease);
            self.ranges.insert((lease.node, lease.from, member.holder), lease.until);
        }
    }

    fn serve(&mut self, message: Message) -> Option<(usize, Lease)> {
        let (Message::Claim(_, Claim { holder, .. }) | Message::Release(holder, _)) = message;
        let held = self.registry.iter().find(|entry| entry.holder == Some(holder));
        let (index, entry) = match message {
            Message::Release(_, reached) => (None, lease::release(held?.clone(), reached)),
            Message::Claim(index, claim) => {
                self.allocator.admit(&claim).ok()?;
                let renewed = held.and_then(|held| self.allocator.renew(held, &claim));
                let resume = |lost: Lease| {
                    self.allocator.resume(self.registry.iter().find(|entry| entry.lease.node == lost.node), &claim)
                };
                let renewed = renewed.or_else(|| resume(claim.held?));
                (Some(index), renewed.or_else(|| self.allocator.assign(&self.registry, &claim).ok())?)
            }
        };
        let lease = entry.lease;
        self.save(entry);
        Some((index?, lease))
    }

    fn save(&mut self, entry: Entry) {
        match self.registry.binary_search_by_key(&entry.lease.node, |entry| entry.lease.node) {
            Ok(at) => self.registry[at] = entry,
            Err(at) => self.registry.insert(at, entry),
        }
    }
}

/// Returns how many ranges overlap an earlier one.
fn simulate(seed: u64, skip: u32) -> usize {
    let allocator = Registrar {
        now: T,
        layout: LAYOUT,
        lease_time: LEASE_TIME,
        own: Some(0),
        mark: UnixTime(0),
        lost_until: UnixTime(0),
    };
    let rng = StdRng::seed_from_u64(seed);
    let (registry, members, delayed, ranges) = Default::default();
    let mut world = World { rng, now: T, allocator, registry, members, delayed, ranges, issued: 0 };
    world.members = (0..1023).map(|index| world.new_member(index)).collect();
    let (mut standby, mut skew) = (Vec::new(), 0);
    for round in 1..=100 {
        for index in 0..1023 {
            world.now = world.now + 2;
            world.allocator.now = world.now + skew;
            world.step(index);
        }
        for message in std::mem::take(&mut world.delayed) {
            world.serve(message);
        }
        match round % 20 {
            17 => standby = world.registry.clone(),
            19 => {
                skew = world.rng.random_range(-2000..2000);
                (world.registry, world.allocator.now) = (standby.clone(), world.now + skew);
                world.allocator.cover_lost_history(&standby, skip).into_iter().for_each(|entry| world.save(entry));
            }
            _ => {}
        }
    }
    assert!(
        world.issued > 40_000 && world.ranges.len() > 1200,
        "{} IDs in {} ranges",
        world.issued,
        world.ranges.len()
    );
    let mut taken_until = BTreeMap::new();
    let ranges = world.ranges.iter().filter(|&(&(_, from, _), &until)| from < until);
    ranges
        .filter(|&(&(node, from, _), &until)| taken_until.insert(node, until).is_some_and(|before| before > from))
        .count()
}

#[test]
fn no_range_is_held_twice() {
    for seed in 0..4 {
        assert_eq!(simulate(seed, SKIP), 0, "seed {seed}");
    }
}

#[test]
fn without_the_failover_skip_the_simulation_finds_overlaps() {
    assert!(simulate(0, 0) > 0);
}
