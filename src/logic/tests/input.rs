use crate::logic::codes::epoch;
use crate::logic::draw::mailbox::{MAX_MESSAGE, Mailbox};
use crate::logic::fleet::address::Address;
use crate::logic::fleet::protocol::{Request, to_json};
use crate::logic::name::{clip, fold};
use crate::logic::time::{Monotonic, UnixTime};

#[test]
fn an_epoch_can_be_spelt_in_many_ways() {
    let spellings = [
        "2026-01-01",
        " 2026-01-01 ",
        "2026-1-1",
        "2026/01/01",
        "2026.01.01",
        "2026年1月1日",
        "1 January 2026",
        "Jan 1, 2026",
        "JANUARY 1 2026 00:00",
        "2026-01-01 00:00:00",
        "2026-01-01 00:00:00+00",
        "2026-01-01T00:00:00.000Z",
        "2026-01-01t00:00:00z",
        "2026-01-01 00:00:00 utc",
        "2026-01-01 UTC",
        "2026-01-01 08:00:00+08",
        "2026-01-01 05:30 +05:30",
        "2025-12-31 19:00:00 -0500",
        "2026-01-01 08:00 Asia/Shanghai",
        "2026-01-01T09:00[Asia/Tokyo]",
        "1767225600000",
    ];
    for text in spellings {
        assert_eq!(epoch::parse(text), Ok(UnixTime(1_767_225_600_000)), "{text}");
    }
    assert_eq!(epoch::parse("0"), Ok(UnixTime(0)));
}

#[test]
fn a_doubtful_epoch_is_refused() {
    let doubtful = [
        "",
        "today",
        "01/02/2026",
        "01/02/03",
        "26-01-02",
        "1.2.26",
        "Jan 1 26",
        "20260101",
        "1767225600",
        "-1",
        "1969-12-31",
        "2026-02-30",
        "2026-01-01 Mars/Base",
        "2026-01-01 00:00 CST",
        "1767225600000000",
    ];
    for text in doubtful {
        assert!(epoch::parse(text).is_err(), "{text}: {:?}", epoch::parse(text));
    }
}

#[test]
fn an_address_shows_no_password() {
    let options = [("password", "s3 cret"), ("host", "db"), ("user", "u"), ("port", "password=x")]
        .map(|(k, v)| (k.into(), v.into()));
    let address = Address::new("", &options).unwrap();
    assert!(address.has_password() && !Address::new("", &options[1..]).unwrap().has_password());
    assert_eq!(address.label, "host=db port=password=***");
    assert_eq!(address.redact("failed:\n\t\"s3 cret\""), "failed: \"***\"");
}

#[test]
fn a_uri_whose_password_spills_is_refused() {
    let accepts = |uri, keyword: &str, value: &str| Address::new(uri, &[(keyword.into(), value.into())]).is_some();
    assert!(!accepts("postgresql://u:pa@ss@db/x", "host", "ss@db"));
    assert!(!accepts("postgres://u:pa/ss@db/x", "dbname", "ss@db/x"));
    assert!(accepts("postgresql://db/x?user=a@b", "user", "a@b"));
    assert!(accepts("dbname=a@b", "dbname", "a@b"));
}

#[test]
fn the_longest_name_fits_a_message() {
    let request = Request::Drop { tag: clip(&"\u{1}".repeat(300)) };
    let (mut mailbox, now, message) = (Mailbox::default(), Monotonic(0), to_json(&request));
    assert!(message.len() < MAX_MESSAGE / 4);
    mailbox.post(message.as_bytes(), now, now + 10).unwrap();
    assert_eq!(serde_json::from_slice::<Request>(&mailbox.posted(now)[0].1).unwrap(), request);
}

#[test]
fn a_late_reply_does_not_reach_the_next_sender() {
    let (mut mailbox, now) = (Mailbox::default(), Monotonic(0));
    let receipts: Vec<_> = std::iter::from_fn(|| mailbox.post(b"request", now, now + 10)).collect();
    let next = mailbox.post(b"request", now + 11, now + 20).expect("the first senders have given up");
    receipts.into_iter().for_each(|receipt| mailbox.answer(receipt, b"reply"));
    assert_eq!(mailbox.reply(next), None);
}

#[test]
fn a_withdrawn_request_is_not_sent() {
    let (mut mailbox, now) = (Mailbox::default(), Monotonic(0));
    let [early, late] = [(); 2].map(|()| mailbox.post(b"request", now, now + 10).unwrap());
    assert!(!mailbox.withdraw(early) && !mailbox.mark_sent(early));
    assert!(mailbox.mark_sent(late) && mailbox.withdraw(late));
}

#[test]
fn names_that_look_alike_fold_alike() {
    for name in ["Café", " cafe\u{301}\r\n", "\u{feff}ＣＡＦÉ", "ca\u{200b}fé"] {
        assert_eq!(fold(name), "café");
    }
}
