//! Spells a value as its author would have: by its type, near a limit, or as flags.

use crate::debuginfo::{Layout, Shape};

/// A number this near the greatest of its type is spelled from there.
const NEAR_LIMIT: u64 = 255;
/// The words of a name that say that its bits have meanings of their own.
const FLAG_WORDS: [&str; 6] = ["flag", "flags", "mask", "bits", "state", "status"];

/// The value `bits`, of `size` bytes, at the place called `name`.
pub fn spell(bits: u64, size: u32, layout: Option<&Layout>, name: &str) -> String {
    match layout {
        Some(Layout { shape: Shape::Pointer(_), .. }) if bits == 0 => "null".into(),
        Some(layout) if layout.is_unsigned() => unsigned(bits, size, Some(layout.name), name),
        _ => (layout.and_then(|layout| layout.render(bits)))
            .unwrap_or_else(|| unsigned(bits, size, None, name)),
    }
}

fn unsigned(bits: u64, size: u32, type_name: Option<&str>, name: &str) -> String {
    let greatest = u64::MAX >> (64 - 8 * size.clamp(1, 8));
    if size >= 4 && greatest - bits <= NEAR_LIMIT {
        let is_rust = |name: &&str| name.starts_with('u') && !name.contains(' ');
        let ty = type_name.filter(is_rust).map_or_else(|| format!("u{}", 8 * size), String::from);
        let below = (bits < greatest).then(|| format!(" - {}", greatest - bits));
        return format!("{ty}::MAX{}", below.unwrap_or_default());
    }
    let field = name.rsplit('.').next().unwrap_or(name).to_lowercase();
    let is_named_so = field.split('_').any(|word| FLAG_WORDS.contains(&word));
    // A large number with few bits set, or with no meaning as a count, is flags or a hash.
    let looks_so = bits >= 1 << 40 || bits >= 1 << 24 && bits.count_ones() <= 4;
    if bits > 9 && is_named_so || looks_so { format!("{bits:#x}") } else { bits.to_string() }
}

#[cfg(test)]
mod tests {
    use super::unsigned;

    #[test]
    fn limits_flags_and_counts_each_read_as_such() {
        for (bits, size, ty, name, text) in [
            (u64::MAX - 1, 8, Some("usize"), "Entry.when", "usize::MAX - 1"),
            (u32::MAX.into(), 4, Some("unsigned int"), "ticket", "u32::MAX"),
            (255, 1, Some("u8"), "byte", "255"),
            (0x24, 8, Some("usize"), "Task.state", "0x24"),
            (2, 4, None, "Lock.state", "2"),
            (1 << 30 | 1, 4, None, "readers", "0x40000001"),
            (20_000_000, 8, Some("u64"), "State.count", "20000000"),
        ] {
            assert_eq!(unsigned(bits, size, ty, name), text);
        }
    }
}
