//! Random schedules. A step chooses its server and its sizes from a seed of its own, so that it means
//! much the same when others are left out.

use super::moves::Copy;
use super::server::Network;
use crate::logic::draw::block::Steps;
use rand::seq::IndexedRandom;
use rand::{RngExt, rngs::SmallRng};

pub const TAGS: [&str; 2] = ["t", "u"];
pub const COUNTERS: [&str; 4] = ["t", "t", "u", "t\x1fa"];
/// Small, so that a little drawing goes beyond any skip.
pub const STEPS: Steps = Steps { step: 10, max_step: 10 };

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Pass,
    Draw,
    Snowflake,
    Heal,
    FollowHint,
    BackUp,
    AddMember,
    AddStandby,
    /// For long enough that members are owed their reserves.
    Rest,
    /// Every member draws values and a snowflake ID.
    Traffic,
    // Faults.
    /// Every server that grants stops, or is cut off.
    Outage,
    Crash,
    CrashLater,
    Stop,
    Restart,
    Freeze,
    Network(Network),
    FillDisk,
    FillFolder,
    Skew,
    // Moves.
    Restore(Copy),
    Clone(Copy),
    Promote,
    ResetWal,
    Destroy,
    Repoint,
    PointAtItself,
    Pin,
    Advance,
    Alter,
    Drop,
    Bury,
    Create,
    Use,
    Key,
    Retire,
    Unpin,
    TakeOver,
}

/// Each with its weight.
const EVERYDAY: [(Action, u32); 7] = [
    (Action::Pass, 14),
    (Action::Draw, 14),
    (Action::Snowflake, 8),
    (Action::Heal, 5),
    (Action::FollowHint, 3),
    (Action::BackUp, 4),
    (Action::AddMember, 1),
];

const TROUBLE: [Action; 44] = {
    use Action::*;
    [
        AddStandby,
        Crash,
        CrashLater,
        Stop,
        Restart,
        Freeze,
        FillDisk,
        FillFolder,
        Skew,
        Network(self::Network::Cut),
        Network(self::Network::LosesReplies),
        Network(self::Network::Repeats),
        Network(self::Network::DelaysRequests),
        Network(self::Network::DelaysReplies),
        Restore(Copy::BaseBackup),
        Restore(Copy::PointInTime),
        Restore(Copy::EndOfWal),
        Restore(Copy::Dump),
        Restore(Copy::Snapshot),
        Clone(Copy::BaseBackup),
        Clone(Copy::PointInTime),
        Clone(Copy::Dump),
        Clone(Copy::Files),
        Clone(Copy::Snapshot),
        Promote,
        Promote,
        ResetWal,
        Destroy,
        Repoint,
        PointAtItself,
        Pin,
        Advance,
        Alter,
        Drop,
        Create,
        Use,
        Key,
        Retire,
        Unpin,
        TakeOver,
        Pin,
        Stop,
        Outage,
        Network(self::Network::Cut),
    ]
};

/// Some schedules begin with one of these, since they lead to states that chance seldom finds.
const OPENINGS: [&[Action]; 14] = {
    use Action::*;
    [
        &[BackUp, Restore(Copy::Dump), Clone(Copy::BaseBackup)],
        &[AddMember, Pass, Pass, Retire, Clone(Copy::BaseBackup)],
        &[AddMember, Pass, Pass, Retire, BackUp, Restore(Copy::Dump), Clone(Copy::BaseBackup)],
        &[AddMember, Pass, Pass, Retire, Destroy, BackUp, Restore(Copy::BaseBackup), Pass, FollowHint],
        &[AddMember, AddMember, Pass, Pass, Clone(Copy::PointInTime), Pass, Repoint, Repoint, Pass, Repoint],
        &[AddMember, Pass, Pass, Destroy, BackUp, Restore(Copy::Dump), Pass, FollowHint, Clone(Copy::BaseBackup)],
        &[AddStandby, Pass, Draw, Restart, Draw, Snowflake, Promote],
        &[AddMember, Pass, Draw, Draw, Draw, Pass, Pass, Pass, Pass, Network(self::Network::Cut), Draw, Restart],
        &[
            AddMember,
            Pass,
            Draw,
            Draw,
            Draw,
            Draw,
            Pass,
            Stop,
            BackUp,
            Draw,
            Draw,
            Draw,
            Restore(Copy::Snapshot),
            Draw,
            Draw,
        ],
        &[AddMember, Pass, AddStandby, Network(self::Network::Cut), Draw, Draw, Draw, Pass, Promote],
        &[AddMember, Pass, AddStandby, Pass, Draw, Restart, Draw, Draw, Snowflake, Snowflake, Promote],
        &[AddMember, Pass, Traffic, Traffic, Draw, Rest, Outage, Traffic, Restart, Draw, Traffic],
        &[AddMember, AddMember, Pass, Traffic, Traffic, Rest, Outage, Pass, Traffic, Restart, Restart, Traffic],
        &[AddMember, AddStandby, Pass, Traffic, Traffic, Rest, Outage, Traffic, Restart, Traffic, Promote, Traffic],
    ]
};

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub action: Action,
    pub seed: u64,
}

impl Step {
    pub fn is_fault(self) -> bool {
        !EVERYDAY.iter().any(|&(action, _)| action == self.action)
            && ![Action::AddStandby, Action::Rest, Action::Traffic].contains(&self.action)
    }
}

/// Each schedule has only some kinds of trouble, so that rare combinations of those come up.
pub fn generate(chance: &mut SmallRng, length: usize) -> Vec<Step> {
    let (share, weight) =
        (*[0.08, 0.08, 0.12, 0.12, 0.25, 1.0].choose(chance).unwrap(), *[15.0, 40.0].choose(chance).unwrap());
    let mut trouble: Vec<_> = TROUBLE.into_iter().filter(|_| chance.random_bool(share)).collect();
    if trouble.contains(&Action::Promote) {
        trouble.push(Action::AddStandby);
    }
    if trouble.contains(&Action::Outage) {
        trouble.extend([Action::Rest, Action::Traffic, Action::Restart]);
    }
    if trouble.contains(&Action::Drop) {
        trouble.extend([Action::Bury, Action::Create]);
    }
    if trouble.iter().any(|action| matches!(action, Action::Clone(_))) {
        trouble.push(Action::Repoint);
    }
    let everyday = EVERYDAY.map(|(action, weight)| (action, f64::from(weight)));
    let actions: Vec<_> =
        trouble.iter().map(|&action| (action, weight / trouble.len() as f64)).chain(everyday).collect();
    let opening = match OPENINGS.get(chance.random_range(0..5 * OPENINGS.len())) {
        Some(opening) => opening.to_vec(),
        None => [vec![Action::AddMember; chance.random_range(0..3)], vec![Action::Pass]].concat(),
    };
    let rest: Vec<_> = (0..length).map(|_| actions.choose_weighted(chance, |&(_, weight)| weight).unwrap().0).collect();
    opening.into_iter().chain(rest).map(|action| Step { action, seed: chance.random() }).collect()
}
