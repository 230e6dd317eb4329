use super::seeded;
use crate::logic::codes::base62::{self, Encoded};
use crate::logic::codes::opaque::{Cipher, OpaqueKey};
use crate::logic::codes::sortable::{self, Stamp};
use crate::logic::error::Error;
use crate::logic::time::UnixTime;
use fpe::ff1::{FF1, FlexibleNumeralString};
use proptest::prelude::*;
use std::sync::atomic::AtomicU64;

const NIST_KEY: &str = "2B7E151628AED2A6ABF7158809CF4F3C";

fn encode(value: i64, width: Option<i32>) -> String {
    let encoded = Encoded::new(value, width).unwrap();
    let mut text = vec![0; encoded.width];
    encoded.write(&mut text);
    String::from_utf8(text).unwrap()
}

fn code(cipher: &Cipher, id: i64) -> String {
    let mut code = vec![0; cipher.width()];
    cipher.encode(id, &mut code).unwrap();
    String::from_utf8(code).unwrap()
}

fn cipher(width: i32) -> Cipher {
    Cipher::new(&OpaqueKey { width, secret: hex::decode(NIST_KEY).unwrap() }).unwrap()
}

/// Numbers of every length, where a uniform choice would give only long ones.
fn numbers() -> impl Strategy<Value = i64> {
    (0..=i64::MAX, 0..63u32).prop_map(|(value, shift)| value >> shift)
}

#[test]
fn base62_matches_published_values() {
    assert_eq!(encode(2147483647, None), "2LKcb1");
    assert_eq!(encode(i64::MAX, None), "AzL8n0Y58m7");
    assert_eq!([base62::value(b"AzL8n0Y58m8"), base62::value(b"1-1"), base62::value(b"00000000001-")], [None; 3]);
}

#[test]
fn base62_grows_by_a_character_at_each_power() {
    assert_eq!(encode(0, None), "0");
    for digits in 1..=10 {
        let power = 62i64.pow(digits as u32);
        assert_eq!(encode(power - 1, None), "z".repeat(digits));
        assert_eq!(encode(power, None), format!("1{}", "0".repeat(digits)));
        assert!(matches!(Encoded::new(power, Some(digits as i32)), Err(Error::TooWide { .. })));
    }
}

#[test]
fn ff1_matches_nist_sample_1() {
    let ff1 = FF1::<aes::Aes128>::new(&hex::decode(NIST_KEY).unwrap(), 10).unwrap();
    let code = ff1.encrypt(&[], &FlexibleNumeralString::from((0..10).collect::<Vec<u16>>())).unwrap();
    assert_eq!(Vec::from(code), [2, 4, 3, 3, 4, 7, 7, 4, 8, 4]);
}

/// The secret is the bytes 0, 1, 2 and so on. The codes come from a second implementation of FF1.
#[test]
fn the_opaque_mapping_never_changes() {
    let vectors = [
        (16, 4, 0, "dQM8"),
        (16, 7, 1, "83y2n5Z"),
        (24, 7, 3521614606207, "KMAGZqM"),
        (32, 7, 1, "z5EPp7H"),
        (32, 11, 0, "5VFWOhmXwPd"),
        (32, 11, 9223372036854775807, "fRe9wkjsblb"),
        (32, 22, 123456789, "XHdYnx0smoJmnZgqPBTV3r"),
    ];
    for (length, width, id, expected) in vectors {
        let cipher = Cipher::new(&OpaqueKey { width, secret: (0..length).collect() }).unwrap();
        assert_eq!((code(&cipher, id).as_str(), cipher.decode(expected.as_bytes())), (expected, Some(id)));
    }
}

#[test]
fn opaque_codes_of_consecutive_ids_show_no_order() {
    let cipher = cipher(7);
    let codes: Vec<_> = (0..2000).map(|id| code(&cipher, id)).collect();
    let rises = codes.windows(2).filter(|pair| pair[0] < pair[1]).count();
    assert!((900..1100).contains(&rises), "{rises}");
    for position in 0..7 {
        let seen: std::collections::BTreeSet<_> = codes.iter().map(|code| code.as_bytes()[position]).collect();
        assert_eq!(seen.len(), 62);
    }
}

#[test]
fn a_key_does_not_print_its_secret() {
    assert_eq!(format!("{:?}", OpaqueKey { width: 7, secret: vec![1; 16] }), "OpaqueKey { width: 7, .. }");
}

#[test]
fn a_full_counter_carries_into_the_time() {
    let last = AtomicU64::new((1000 << 20) | 0xFFFFF);
    assert_eq!(sortable::uuid_time(Stamp::next(&last, UnixTime(1000), || 0).uuid(0)), Ok(UnixTime(1001)));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn base62_round_trips(value in numbers(), width in proptest::option::of(11..=255)) {
        prop_assert_eq!(base62::value(encode(value, width).as_bytes()), Some(value));
    }

    #[test]
    fn padded_base62_sorts_as_numbers(a in numbers(), b in numbers()) {
        prop_assert_eq!(encode(a, Some(11)).cmp(&encode(b, Some(11))), a.cmp(&b));
    }

    #[test]
    fn opaque_codes_round_trip_and_match_the_crates_own_arithmetic(id in numbers(), width in 4..=64, length in proptest::sample::select(&[16, 24, 32][..]), seed: u8) {
        let cipher = Cipher::new(&OpaqueKey { width, secret: vec![seed; length] }).unwrap();
        let id = 62i64.checked_pow(width as u32).map_or(id, |codes| id % codes);
        let code = code(&cipher, id);
        prop_assert_eq!(code.len(), width as usize);
        prop_assert_eq!(cipher.decode(code.as_bytes()), Some(id));
        if length == 32 {
            let digits = |text: &str| text.bytes().map(|c| base62::digit(c).unwrap().into()).collect::<Vec<u16>>();
            let plain = FlexibleNumeralString::from(digits(&encode(id, Some(width))));
            prop_assert_eq!(Vec::from(FF1::<aes::Aes256>::new(&[seed; 32], 62).unwrap().encrypt(&[], &plain).unwrap()), digits(&code));
        }
    }

    #[test]
    fn uuids_and_ulids_rise_whatever_the_clock_does(calls in prop::collection::vec((-3i64..3, any::<u64>()), 2..200)) {
        let (last, mut now, mut highest) = (AtomicU64::new(0), super::T, UnixTime(0));
        let ids: Vec<_> = calls.into_iter().map(|(step, random)| {
            now = now + step;
            highest = now.max(highest);
            let stamp = Stamp::next(&last, now, || random as u32);
            let (uuid, ulid) = (stamp.uuid(random), stamp.ulid(random));
            assert_eq!((sortable::uuid_time(uuid), ulid.timestamp_ms()), (Ok(highest), highest.0 as u64));
            (uuid, format!("{ulid}"))
        }).collect();
        prop_assert!(ids.windows(2).all(|pair| pair[0].0 < pair[1].0 && pair[0].1 < pair[1].1));
    }

    #[test]
    fn ulids_round_trip_in_either_case(bits: u128) {
        let ulid = ulid::Ulid(bits);
        prop_assert_eq!(sortable::parse_ulid(&ulid.to_string().to_lowercase()), Some(ulid));
    }
}
