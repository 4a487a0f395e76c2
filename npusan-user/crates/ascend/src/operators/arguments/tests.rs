use super::super::{Effect, Role};
use super::*;

/// Every assignment, found the slow way: the parameter that takes each hit.
fn assignments(form: &[Parameter], present: &[bool], shared: usize) -> Vec<Vec<Parameter>> {
    let Some((first, rest)) = form.split_first() else {
        return if present.is_empty() { vec![vec![]] } else { vec![] };
    };
    let mut found = Vec::new();
    for taken in 0..=present.len() {
        let whole = present[..taken].iter().all(|&present| present);
        let allowed = match first.length {
            Length::Empty => taken == 0,
            _ if taken == 0 => first.optional,
            Length::One => taken == 1,
            Length::Any => whole,
            Length::Shared => whole && taken == shared,
        };
        if allowed {
            for tail in assignments(rest, &present[taken..], shared) {
                found.push([vec![*first; taken], tail].concat());
            }
        }
    }
    found
}

fn random_parameter(rng: &mut fastrand::Rng) -> Parameter {
    let lengths = [Length::One, Length::One, Length::Any, Length::Shared, Length::Empty];
    let effect = [Effect::Read, Effect::Write, Effect::Untouched][rng.usize(..3)];
    let indexed = effect != Effect::Untouched && rng.u8(..5) == 0;
    let (length, optional) = (lengths[rng.usize(..5)], rng.u8(..3) == 0);
    Parameter { length, optional, ..Parameter::new(0, Role { effect, indexed }) }
}

#[test]
fn the_sweeps_agree_with_listing_every_assignment() {
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut exact, mut ambiguous) = (0, 0);
    for _ in 0..5000 {
        let form: Vec<_> = (0..rng.usize(1..6)).map(|_| random_parameter(&mut rng)).collect();
        let present: Vec<_> = (0..rng.usize(..9)).map(|_| rng.u8(..8) != 0).collect();
        let all: Vec<_> = (1..=8).flat_map(|n| assignments(&form, &present, n)).collect();
        let signature = Signature::new(form);
        let hits: Vec<_> = present.iter().copied().map(Argument::untyped).collect();
        let found = resolve(&signature, &hits);
        if all.is_empty() {
            assert_eq!(found, signature.unresolved(present.len()), "{signature:?} {present:?}");
            continue;
        }
        let mut complete = true;
        for hit in (0..present.len()).filter(|&hit| present[hit]) {
            let (role, first) = (found.roles[hit], all[0][hit].role);
            let same_effect = all.iter().all(|one| one[hit].role.effect == first.effect);
            let effect = if same_effect { first.effect } else { Effect::Read };
            let partial = |role: Role| role.indexed || role.effect == Effect::Untouched;
            let indexed = effect != Effect::Untouched && all.iter().any(|a| partial(a[hit].role));
            assert_eq!(role, Role { effect, indexed }, "hit {hit} of {present:?}, {signature:?}");
            complete &= same_effect;
        }
        assert_eq!(found.complete, complete, "{signature:?} {present:?}");
        *if complete { &mut exact } else { &mut ambiguous } += 1;
    }
    assert!(exact > 500 && ambiguous > 500, "{exact} exact, {ambiguous} ambiguous");
}
