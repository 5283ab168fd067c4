//! libFuzzer's way in. An input's first byte chooses the target.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((choice, rest)) = input.split_first() {
        tenantry_fuzz::TARGETS[usize::from(*choice) % tenantry_fuzz::TARGETS.len()](rest);
    }
});
