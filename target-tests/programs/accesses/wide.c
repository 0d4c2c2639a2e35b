/* Instructions and routines that touch many words, or words that their operands do not name. */
#include "pair.h"

#include <immintrin.h>

static long shared[64], ones[64];
static volatile size_t bytes = sizeof shared;

static void check_whole(long *copy) { CHECK(copy[0] == copy[63]); }

static void copy_in(void) { GUARDED(memcpy(shared, ones, bytes)); }
static void fill(void) { GUARDED(memset(shared, 1, bytes)); }

static void repeat_in(void) {
    long *to = shared, *from = ones, count = 64;
    GUARDED(asm volatile("rep movsq" : "+D"(to), "+S"(from), "+c"(count) : : "memory"));
}

static void repeat_backwards(void) {
    long *to = shared + 63, *from = ones + 63, count = 64;
    GUARDED(asm volatile("std; rep movsq; cld" : "+D"(to), "+S"(from), "+c"(count) : : "memory"));
}

/* Passes if the whole write comes between any two of its reads. */
static void look(void) {
    volatile long *words = shared;
    GUARDED(long first = words[0], last = words[63], again = words[0]; CHECK(first != again || first == last));
}

static void copy_out(void) {
    static long copy[64];
    GUARDED(memcpy(copy, shared, bytes); check_whole(copy));
}

/* Each of these adds one to `cells[5]`, or with `spare` leaves it alone and touches its neighbours. */
static int cells[16], spare;

static void add(void) { GUARDED(cells[5]++); }

__attribute__((target("avx2"))) static void gather(void) {
    __m256i at = _mm256_setr_epi32(-4, -3, -2, 1, 0, 2, 3, 4), none = _mm256_setzero_si256();
    __m256i mask = _mm256_setr_epi32(-1, -1, -1, spare ? 0 : -1, -1, -1, -1, -1);
    GUARDED(int seen = _mm256_extract_epi32(_mm256_mask_i32gather_epi32(none, cells + 4, at, mask, 4), 3);
            if (!spare) cells[5] = seen + 1);
}

__attribute__((target("avx2"))) static void masked_move(void) {
    __m256i mask = _mm256_setr_epi32(-1, -1, -1, -1, -1, spare ? 0 : -1, -1, -1);
    GUARDED(__m256i seen = _mm256_maskload_epi32(cells, mask);
            _mm256_maskstore_epi32(cells, mask, _mm256_add_epi32(seen, _mm256_set1_epi32(1))));
}

__attribute__((target("avx512f"))) static void scatter(void) {
    __m512i at = _mm512_setr_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
    __mmask16 mask = spare ? ~(1 << 10) : 1 << 10;
    GUARDED(__m512i seen = _mm512_maskz_loadu_epi32(spare ? ~(1 << 5) : 1 << 5, cells);
            seen = _mm512_add_epi32(_mm512_permutexvar_epi32(at, seen), _mm512_set1_epi32(1));
            _mm512_mask_i32scatter_epi32(cells, mask, at, seen, 4));
}

static void bit_string(void) {
    int bit = 32 * (spare ? -4 : -3);
    GUARDED(unsigned char was;
            asm volatile("btl %1, (%2); setc %0" : "=r"(was) : "r"(bit), "r"(cells + 8) : "memory");
            if (!spare) cells[5] = was + 1);
}

int main(int argc, char **argv) {
    memset(ones, 1, sizeof ones);
    spare = argc > 2 && !strcmp(argv[2], "spare");
    if (CASE("memcpy")) race(copy_in, look);
    if (CASE("memset")) race(fill, look);
    if (CASE("rep_movs")) race(repeat_in, look);
    if (CASE("rep_movs_backwards")) race(repeat_backwards, look);
    if (CASE("memcpy_out")) race(copy_out, copy_in);
    body *other = CASE("gather")        ? gather
                  : CASE("masked_move") ? masked_move
                  : CASE("scatter")     ? scatter
                  : CASE("bit_string")  ? bit_string
                                        : NULL;
    if (other) {
        race(other, add);
        CHECK(cells[5] == 2 - spare);
    }
}
