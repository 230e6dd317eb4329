//! More of the seeded random programs than `make test` runs.

#[test]
fn programs() {
    idgen_tests::programs::long_set();
}
