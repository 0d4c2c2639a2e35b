//! Memory that is mapped more than once.

use std::ops::Range;

/// The ranges that show memory which a lower range shows too, each with its distance from that.
#[derive(Clone, Default)]
pub struct Aliases(Vec<(Range<u64>, u64)>);

/// A shared mapping.
struct View<'a> {
    addresses: Range<u64>,
    offset: u64,
    /// The device and inode.
    file: (&'a str, &'a str),
}

impl<'a> View<'a> {
    /// Parses a line of `/proc/pid/maps`.
    fn parse(line: &'a str) -> Option<View<'a>> {
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let mut fields = line.split_ascii_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        fields.next().filter(|permissions| permissions.ends_with('s'))?;
        let (offset, file) = (hex(fields.next()?)?, (fields.next()?, fields.next()?));
        Some(View { addresses: hex(start)?..hex(end)?, offset, file })
    }

    fn offsets(&self) -> Range<u64> {
        self.offset..self.offset + (self.addresses.end - self.addresses.start)
    }

    fn address_of(&self, offset: u64) -> u64 {
        self.addresses.start + (offset - self.offset)
    }
}

impl Aliases {
    /// Reads the text of `/proc/pid/maps`.
    pub fn of(maps: &str) -> Aliases {
        let mut views: Vec<View> = maps.lines().filter_map(View::parse).collect();
        views.sort_by_key(|view| view.file);
        let mut aliases = Vec::new();
        for views in views.chunk_by(|a, b| a.file == b.file) {
            for (index, view) in views.iter().enumerate() {
                for lower in &views[..index] {
                    let (own, other) = (view.offsets(), lower.offsets());
                    let (start, end) = (own.start.max(other.start), own.end.min(other.end));
                    if start < end {
                        let distance = view.address_of(start) - lower.address_of(start);
                        aliases.push((view.address_of(start)..view.address_of(end), distance));
                    }
                }
            }
        }
        Aliases(aliases)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The lowest address of the byte at `address`.
    #[inline]
    pub fn original(&self, address: u64) -> u64 {
        let alias = self.0.iter().find(|(range, _)| range.contains(&address));
        alias.map_or(address, |(_, distance)| address - distance)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_overlap_of_shared_views_of_one_file_is_aliased() {
        let aliases = Aliases::of(
            "1000-3000 rw-s 00000000 00:01 7 /ring\n\
             5000-7000 r--s 00001000 00:01 7 /ring\n\
             8000-9000 rw-p 00000000 00:01 7 /ring\n\
             9000-a000 rw-s 00000000 00:01 8 /other\n\
             b000-c000 rw-s 00001000 00:01 7 /ring",
        );
        let originals =
            [0x1008, 0x5008, 0x6008, 0x8008, 0x9008, 0xb008].map(|at| aliases.original(at));
        assert_eq!(originals, [0x1008, 0x2008, 0x6008, 0x8008, 0x9008, 0x2008]);
    }
}
