//! Generates C functions, for a compiler to turn into whatever it likes: jump tables, tail calls,
//! vector loops, x87 code and calls of the string routines.

use fastrand::Rng;

const FUNCTIONS: usize = 8;
const STATEMENTS: usize = 7;

const PRELUDE: &str = r#"
#include <setjmp.h>
#include <stdlib.h>
typedef struct { uint64_t words[24]; } Block;
typedef struct {
    uint64_t words[256];
    uint32_t halves[512];
    Block blocks[8];
    unsigned char bytes[1024];
    char text[512];
} State;
typedef uint64_t Function(State *, uint64_t);
static __thread uint64_t own[8];
__attribute__((noinline)) static void stir(uint64_t *local, uint64_t x) { *local = *local * 31 + x; }
__attribute__((noinline)) static void leap(jmp_buf back) { longjmp(back, 1); }
static int order(const void *a, const void *b) { return *(unsigned char *)a - *(unsigned char *)b; }
"#;

/// `#` is a number below 64, and `@` an earlier function. `x` is the running value.
const TEMPLATES: &[&str] = &[
    "s->words[x % 256] ^= x * 0x9e3779b97f4a7c15 + #; x += s->words[#];",
    "for (int i = 0; i < 64 + #; i++) s->halves[i + 200] += s->halves[i] * # ^ x;",
    "for (int i = 0; i < 64; i++) if (s->halves[i] & 4) s->halves[i + 300] = i + #;",
    "for (int i = 0; i < 32 + #; i++) x += s->words[s->halves[i] % 256];",
    "switch (x % 7) { case 0: x += s->words[#]; break; case 1: s->bytes[#]++; case 2: x ^= x >> 9; break;
        case 3: x *= 3; break; case 4: own[x / 7 % 8] += x; break; case 5: x -= own[2]; break; default: x++; }",
    "{ Block block = s->blocks[x % 8]; stir(&block.words[# % 24], x); block.words[3] += x; s->blocks[# % 8] = block; }",
    "{ long double sum = x % 1000; for (int i = 0; i < 9; i++) sum = sum * 1.25L + s->halves[i + #] / 7.0L; x += (uint64_t)sum; }",
    "{ double product = 1; for (int i = 0; i < 16; i++) product *= 1 + s->bytes[i + #] / 512.0; x += (uint64_t)(product * 1e6); }",
    "memmove(s->bytes + #, s->bytes + x % 128, x / 128 % 400);",
    "x += (unsigned char *)memcpy(s->bytes + 512 + #, s->bytes + #, x % 300) - s->bytes;",
    "x += (unsigned char *)memset(s->bytes + 900, x, x / 256 % 100) - s->bytes + (memcmp(s->bytes, s->bytes + #, 40) < 0);",
    "snprintf(s->text, 99, \"%lu %s %x\", x, \"abc\", #); x += strlen(s->text) + strspn(s->text, \"0123\");
        strcat(strcpy(s->text + 200, s->text), \"de\"); x += strstr(s->text + 200, \"abc\") - strchr(s->text, ' ');",
    "qsort(s->bytes + 700 + #, 12, 1, order);",
    "{ uint64_t scratch[x % 9 + 1]; scratch[0] = x; stir(scratch, #); x = scratch[0] + 1; }",
    "{ static __thread jmp_buf back; if (!_setjmp(back)) leap(back); s->words[#]++; }",
    "x += __atomic_fetch_add(&s->words[#], x, __ATOMIC_SEQ_CST) + __atomic_exchange_n(&s->halves[#], x, __ATOMIC_ACQ_REL);",
    "x += (unsigned __int128)x * s->words[#] / (s->halves[#] | 1);",
    "if (x % 3 == 0) x += @(s, x + #);",
    "if (x % 5 == 0) return ((Function *[]){@, @})[x >> 8 & 1](s, x / 5);",
];

/// The C source of `work_0` and `work_1`.
pub fn generate(seed: u64) -> String {
    let mut random = Rng::with_seed(seed);
    let mut code =
        format!("{PRELUDE}static uint64_t f0(State *s, uint64_t x) {{ return x + 1; }}\n");
    for function in 1..=FUNCTIONS {
        code += &format!("static uint64_t f{function}(State *s, uint64_t x) {{\n");
        for _ in 0..STATEMENTS {
            for character in random.choice(TEMPLATES).unwrap().chars().chain(['\n']) {
                match character {
                    '#' => code += &random.u8(..64).to_string(),
                    '@' => code += &format!("f{}", random.usize(..function)),
                    _ => code.push(character),
                }
            }
        }
        code += "return x; }\n";
    }
    let calls: String =
        (1..=FUNCTIONS).map(|n| format!("s->words[{n}] = f{n}(s, s->words[{n} - 1]);")).collect();
    for thread in 0..2 {
        code += &format!(
            "void *work_{thread}(void *state) {{ State *s = state; {calls} return 0; }}\n"
        );
    }
    code
}
