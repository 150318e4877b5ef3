//! Each file under `ui` must fail with the text in its `.stderr`. After a change to a message, run
//! this with `TRYBUILD=overwrite` and read the difference.

#[test]
fn mistakes_get_these_errors() {
    trybuild::TestCases::new().compile_fail("ui/*.rs");
}
