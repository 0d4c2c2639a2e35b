//! Generates straight runs of random instructions, which keep every register live.
//!
//! `r15` points to the thread's state and `r14` is a small index. No other register holds an address
//! for longer than one template, since addresses differ between the runs.

use std::fmt::Write;

use fastrand::Rng;

const TEMPLATES_IN_A_RUN: usize = 700;
/// The size of each area of memory: in the state, the frame, a thread-local and a static.
const AREA: usize = 1024;

/// Each register, by its names for 8, 4, 2 and 1 bytes. `rcx` is first.
const REGISTERS: [[&str; 4]; 13] = [
    ["rcx", "ecx", "cx", "cl"],
    ["rax", "eax", "ax", "al"],
    ["rdx", "edx", "dx", "dl"],
    ["rbx", "ebx", "bx", "bl"],
    ["rsi", "esi", "si", "sil"],
    ["rdi", "edi", "di", "dil"],
    ["rbp", "ebp", "bp", "bpl"],
    ["r8", "r8d", "r8w", "r8b"],
    ["r9", "r9d", "r9w", "r9b"],
    ["r10", "r10d", "r10w", "r10b"],
    ["r11", "r11d", "r11w", "r11b"],
    ["r12", "r12d", "r12w", "r12b"],
    ["r13", "r13d", "r13w", "r13b"],
];

// `a|b` is one of those. `M` is memory; `R` is a register and `P` memory of one random width; `Q`,
// `D` and `B` are registers of 8, 4 and 1 bytes; `X`, `Y` and `Z` are vectors, `K` a mask, `N` a small
// number and `C` a condition.
const INTEGER: &[&str] = &[
    "mov|add|adc|sub|sbb|and|or|xor|cmp R , P",
    "mov|add|adc|sub|sbb|and|or|xor|cmp|test|xchg|xadd|cmpxchg P , R",
    "lock add|adc|sub|or|xor|xadd|cmpxchg P , R",
    "inc|dec|neg|not|mul P",
    "rol|rcl|shl|sar P , N",
    "movzx|movsx D , byte ptr M",
    "imul Q , qword ptr M",
    "cmov C Q , qword ptr M",
    "set C byte ptr M",
    "set C B",
    "push qword ptr M ; pop Q",
    "push Q ; pop qword ptr M",
    "pushfq ; pop Q",
    "j C 1f ; add P , R ; 1:",
    "call 2f ; jmp 1f ; 2: adc qword ptr [r15 + 8] , 1 ; ret ; 1:",
    "lea rax, [rip + 1f] ; mov [r15 + 4096], rax ; jmp [r15 + 4096] ; 1: mov eax, N ; mov [r15 + 4096], rax",
    "mov ecx, 1|2|5 ; 1: adc [r15 + rcx * 8], rax ; loop 1b",
    "mov rdx, -70|-1|0|33|700 ; bt|bts|btr|btc [r15 + 512], dx|edx|rdx",
    "mov ecx, N ; lock bts|btr [r15 + 512], ecx",
    "lea rbx, [r15 + N ] ; xlatb ; mov ebx, N",
    "cmpxchg16b|cmpxchg8b [r15 + 64]",
];
const STRING: &[&str] = &[
    "lea rsi, [r15 + N ] ; lea rdi, [r15 + 3|40|300 ] ; mov ecx, 0|1|2|19 ; rep movsb|movsw|movsq|stosb|stosq|lodsd ; sub rsi, r15 ; sub rdi, r15",
    "lea rsi, [r15 + 400] ; lea rdi, [r15 + 392|403|700 ] ; mov ecx, 0|1|7 ; std ; rep movsb|movsq|stosd ; cld ; sub rsi, r15 ; sub rdi, r15",
    "lea rsi, [r15 + 8] ; lea rdi, [r15 + 8|9 ] ; mov ecx, 0|1|30 ; repe|repne cmpsb|cmpsd|scasb ; setc al ; setz dl ; sub rsi, r15 ; sub rdi, r15",
    "lea rsi, [r15 + N ] ; lea rdi, [r15 + 90] ; movsq|stosw|lodsb|cmpsq|scasd ; setc al ; sub rsi, r15 ; sub rdi, r15",
];
const FLOAT: &[&str] = &[
    "fild word|dword|qword ptr M ; fiadd|fimul|fisubr dword ptr M ; fxch st(1) ; fstp tbyte|qword|dword ptr M",
    "fld dword|qword|tbyte ptr M ; fcomip st, st(1) ; setb B",
    "fist dword ptr M",
    "fnstcw word ptr M",
    "movups|movdqu X , M",
    "movups|movdqu|movhps|movss|movsd M , X",
    "paddq|pxor|pmuludq|addps|mulpd X , X",
    "cvtsi2sd X , qword ptr M",
    "ucomisd X , qword ptr M",
    "stmxcsr M",
    "lea rdi, [r15 + N ] ; maskmovdqu X , X ; mov edi, N",
];
const AVX2: &[&str] = &[
    "vpaddd|vpxor|vpmulld|vpshufb|vaddps Y , Y , ymmword ptr M",
    "vmovdqu M , Y",
    "vpbroadcastd Y , dword ptr M",
    "vpmaskmovd|vpmaskmovq|vmaskmovps Y , Y , M",
    "vpmaskmovd|vpmaskmovq|vmaskmovpd M , Y , Y",
    "vpsrad ymm1, Y , 26 ; vmovdqa ymm2, Y ; vpgatherdd ymm0, [r15 + ymm1 * 4 + 512], ymm2",
    "vpsrlq ymm4, Y , 58 ; vmovdqa ymm2, Y ; lea rcx, [r15 + 8] ; vpgatherqd xmm3, [rcx + ymm4 * 8], xmm2 ; mov ecx, N",
    "vpsrld xmm4, X , 26 ; vmovdqa ymm2, Y ; vgatherdpd ymm3, [r15 + xmm4 * 2], ymm2",
];
const AVX512: &[&str] = &[
    "kmovq K , M",
    "vpaddd|vpmulld Z {K} , Z , zmmword ptr M",
    "vpermd|vpmaxsq Z {K} {z} , Z , zmmword ptr M",
    "vpaddq Z {K} , Z , qword ptr M {1to8}",
    "vmovdqu8|vmovdqu16|vmovdqu64 Z {K} {z} , M",
    "vmovdqu8|vmovdqu32|vpcompressd|vpmovdb M {K} , Z",
    "vpsrad zmm17, Z , 26 ; vpscatterdd [r15 + zmm17 * 4 + 512] {K} , Z",
    "vpsrlq zmm18, Z , 58 ; vpgatherqq zmm3 {K} , [r15 + zmm18 * 8]",
];

struct Generator {
    random: Rng,
    thread: usize,
    /// The index in [`REGISTERS`] of the width of this template.
    width: usize,
    /// Whether this template reaches its memory through `rcx`, which stubs borrow.
    uses_rcx: bool,
}

impl Generator {
    fn register(&mut self, width: usize) -> String {
        REGISTERS[self.random.usize(usize::from(self.uses_rcx)..REGISTERS.len())][width].into()
    }

    fn memory(&mut self) -> String {
        let (offset, thread) = (8 * self.random.usize(..AREA / 16), self.thread);
        match self.random.u8(..6) {
            _ if self.uses_rcx => format!("[rcx + {offset}]"),
            0 => format!("[r15 + r14 * 8 + {offset}]"),
            1 => format!("[rsp + {offset} + 8]"),
            2 => format!("fs:[local@tpoff + {offset}]"),
            3 => format!("[rip + static_{thread} + {offset}]"),
            _ => format!("[r15 + {offset}]"),
        }
    }

    fn word(&mut self, word: &str) -> String {
        let random = &mut self.random;
        match word {
            "M" => self.memory(),
            "P" => {
                format!("{} ptr {}", ["qword", "dword", "word", "byte"][self.width], self.memory())
            }
            "R" => self.register(self.width),
            "Q" => self.register(0),
            "D" => self.register(1),
            "B" => self.register(3),
            "X" => format!("xmm{}", random.u8(..16)),
            "Y" => format!("ymm{}", random.u8(..16)),
            "Z" => format!("zmm{}", random.u8(..32)),
            "K" => format!("k{}", random.u8(1..8)),
            "{K}" => format!("{{k{}}}", random.u8(1..8)),
            "N" => format!("{}", random.u8(1..60)),
            "C" => {
                format!("~{}", random.choice(["z", "nz", "c", "nc", "s", "o", "p", "l"]).unwrap())
            }
            _ => random.choice(word.split('|').collect::<Vec<_>>()).unwrap().into(),
        }
    }

    fn expand(&mut self, template: &str) -> String {
        self.width = self.random.usize(..4);
        let has_memory = template.split(' ').any(|word| word == "M" || word == "P");
        self.uses_rcx = has_memory && self.random.u8(..5) == 0;
        let words: Vec<String> = template.split(' ').map(|word| self.word(word)).collect();
        let code = words.join(" ").replace(" ~", "");
        if self.uses_rcx { format!("lea rcx, [r15 + 64] ; {code} ; mov ecx, 7") } else { code }
    }
}

/// The C source of `work_0` and `work_1`.
pub fn generate(seed: u64) -> String {
    let has_avx2 = is_x86_feature_detected!("avx2");
    let has_avx512 = is_x86_feature_detected!("avx512bw");
    let mut kinds = vec![INTEGER, INTEGER, INTEGER, STRING, FLOAT];
    kinds.extend(has_avx2.then_some(AVX2).into_iter().chain(has_avx512.then_some(AVX512)));
    let (vector, vectors) = match () {
        () if has_avx512 => ("vmovdqu64 zmm", 32),
        () if has_avx2 => ("vmovdqu ymm", 16),
        () => ("movdqu xmm", 16),
    };
    let (mov, vector) = vector.split_once(' ').unwrap();

    // The state holds its own area and copies of the other three, and then the registers.
    let (general, wide) = (4 * AREA + 64, 5 * AREA);
    let mut code = String::from(".intel_syntax noprefix\n");
    for thread in 0..2 {
        let mut generator = Generator {
            random: Rng::with_seed(2 * seed + thread as u64),
            thread,
            width: 0,
            uses_rcx: false,
        };
        let mut line = |text: String| writeln!(code, "{text}").unwrap();
        line(format!(".globl work_{thread}; .type work_{thread}, @function; work_{thread}:"));
        line(format!(
            "push rbx; push rbp; push r12; push r13; push r14; push r15; sub rsp, {AREA}"
        ));
        // A call that is given the frame makes its accesses steps.
        line(format!("mov r15, rdi; mov rdi, rsp; lea rsi, [r15 + {AREA}]; mov edx, {AREA}"));
        line("call memcpy@plt; mov r14d, 5; fld1; fldpi; xor eax, eax".into());
        let registers = (general..).step_by(8).zip(REGISTERS.map(|names| names[0]));
        let vectors = (wide..).step_by(64).zip(0..vectors);
        registers.clone().for_each(|(at, name)| line(format!("mov {name}, [r15 + {at}]")));
        vectors.clone().for_each(|(at, n)| line(format!("{mov} {vector}{n}, [r15 + {at}]")));
        let masks = (1..8).filter(|_| has_avx512).map(|n| (n, wide - 8 * n));
        masks.clone().for_each(|(n, at)| line(format!("kmovq k{n}, [r15 + {at}]")));
        for _ in 0..TEMPLATES_IN_A_RUN {
            let kind = *generator.random.choice(&kinds).unwrap();
            let template = *generator.random.choice(kind).unwrap();
            line(generator.expand(template));
        }
        registers.for_each(|(at, name)| line(format!("mov [r15 + {at}], {name}")));
        vectors.for_each(|(at, n)| line(format!("{mov} [r15 + {at}], {vector}{n}")));
        masks.for_each(|(n, at)| line(format!("kmovq [r15 + {at}], k{n}")));
        let rest = 4 * AREA + 8;
        line(format!("pushfq; pop qword ptr [r15 + {rest}]"));
        line(format!("fstp tbyte ptr [r15 + {rest} + 8]; fstp tbyte ptr [r15 + {rest} + 24]"));
        line(format!("lea rdi, [r15 + {AREA}]"));
        let local = "mov rsi, fs:0; lea rsi, [rsi + local@tpoff]";
        for area in ["mov rsi, rsp", local, &format!("lea rsi, [rip + static_{thread}]")] {
            line(format!("{area}; mov ecx, {AREA}; rep movsb"));
        }
        line(format!("add rsp, {AREA}; pop r15; pop r14; pop r13; pop r12; pop rbp; pop rbx; ret"));
        line(format!(".size work_{thread}, . - work_{thread}"));
    }
    let variables =
        format!("__thread char local[{AREA}]; char static_0[{AREA}], static_1[{AREA}];");
    let lines: String = code.lines().map(|line| format!("\"{line}\\n\"\n")).collect();
    format!("{variables}\nasm(\".pushsection .text\\n\" {lines} \".att_syntax; .popsection\");")
}
