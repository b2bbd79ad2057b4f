// Stable sorts of the rows of a matrix. K is the unsigned type that has the bits of an element, and KIND
// is numpy's letter for the element's kind. `flip` is all ones for a descending order, and otherwise zero.

#define TOP ((K)1 << (8 * sizeof(K) - 1))

// Returns a number that orders as the element does. The two zeros are equal, and NaNs are last.
static inline K rank_of(K bits, K flip) {
#if KIND == 'f'
    const K size = bits & ~TOP, infinity = sizeof(K) == 4 ? (K)0x7F800000 : (K)0x7FF0000000000000;
    return (size > infinity ? ~(K)0 : bits & TOP ? TOP - size : TOP + size) ^ flip;
#elif KIND == 'i'
    return bits ^ TOP ^ flip;
#elif KIND == 'b'
    return (bits != 0) ^ flip;
#else
    return bits ^ flip;
#endif
}

// For short rows: an element's place is the number of those that come before it.
kernel void xp_sort_by_counting(global const K *keys, global K *sorted, global long *order, K flip, uint n,
                                uint size) {
    const uint at = min((uint)get_global_id(0), size - 1), own = at % n, row = at - own;
    const K rank = rank_of(keys[at], flip);
    uint place = row;
    for (uint k = 0; k < n; k++) {
        const K other = rank_of(keys[row + k], flip);
        place += other < rank || (other == rank && k < own);
    }
    if (get_global_id(0) >= size) return;
    if (sorted) sorted[place] = keys[at];
    if (order) order[place] = own;
}

// A radix sort has a pass for each byte, lowest first. A work-group takes one tile of a row. It counts the
// tile's digits, and a scan of all counts, by row, digit and tile, then gives the places of its elements.
// The positions that the elements came from move along: as `uint` between passes, and as `long` at the end.

#define DIGIT(bits) ((uint)(rank_of(bits, flip) >> shift) & 255)
#define FIND_TILE                                                                                   \
    const uint row = get_group_id(0) / tiles, tile = get_group_id(0) % tiles, first = tile * TILE; \
    const uint count = min(n - first, (uint)TILE), start = row * n + first;                         \
    const size_t column = (size_t)row * 256 * tiles + tile
#define COUNT_PARAMS global const K *keys, global uint *counts, K flip, int shift, uint n, uint tiles
#define SCATTER_PARAMS                                                                              \
    global const K *keys, global const uint *from, global const uint *places, global K *sorted,     \
    global uint *moved, global long *order, K flip, int shift, uint n, uint tiles

#if GROUP == 1

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void xp_count_digits(COUNT_PARAMS) {
    FIND_TILE;
    uint found[256];
    for (int digit = 0; digit < 256; digit++) found[digit] = 0;
    for (uint k = 0; k < count; k++) found[DIGIT(keys[start + k])]++;
    for (int digit = 0; digit < 256; digit++) counts[column + digit * tiles] = found[digit];
}

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void xp_scatter_digits(SCATTER_PARAMS) {
    FIND_TILE;
    uint next[256];
    for (int digit = 0; digit < 256; digit++) next[digit] = places[column + digit * tiles];
    for (uint k = 0; k < count; k++) {
        const K key = keys[start + k];
        const uint place = next[DIGIT(key)]++, origin = from ? from[start + k] : first + k;
        if (sorted) sorted[place] = key;
        if (moved) moved[place] = origin;
        if (order) order[place] = origin;
    }
}

#else  // a group has 256 work-items, one for each digit

#define EACH (TILE / 256)
#define FOR_EACH _Pragma("unroll") for (uint k = 0, p = item; k < EACH; k++, p += 256)
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
#define PAD(p) ((p) + (p) / 32)  // spreads the runs of neighbouring work-items over the banks

kernel __attribute__((reqd_work_group_size(256, 1, 1))) void xp_count_digits(COUNT_PARAMS) {
    FIND_TILE;
    local uint found[256];
    const uint item = get_local_id(0);
    K own[EACH];
    FOR_EACH own[k] = p < count ? keys[start + p] : 0;
    found[item] = 0;
    SYNC;
    FOR_EACH if (p < count) atomic_inc(found + DIGIT(own[k]));
    SYNC;
    counts[column + item * tiles] = found[item];
}

// The tile is first sorted in local memory, so that neighbouring work-items write neighbouring elements.
// What is sorted is a word with the digit above the element's position in the tile, four bits at a time.
kernel __attribute__((reqd_work_group_size(256, 1, 1))) void xp_scatter_digits(SCATTER_PARAMS) {
    FIND_TILE;
    local union { uint words[PAD(TILE)]; K keys[TILE]; } stage;
    local uint counters[PAD(8 * 256)], sums[256], sixteens[16], bases[256];
    const uint item = get_local_id(0);
    K own[EACH];
    uint words[EACH], ranks[EACH];
    FOR_EACH own[k] = p < count ? keys[start + p] : 0;
    bases[item] = places[column + item * tiles];
    FOR_EACH stage.words[PAD(p)] = (p < count ? DIGIT(own[k]) : 255) << 16 | p;

    for (int low = 16; low < 24; low += 4) {
        // Each work-item counts its own run of words. A counter has the values v and v + 8 in its two halves.
#define COUNTER(word) counters[PAD(((word) >> low & 7) * 256 + item)]
#define HALF(word) (((word) >> low & 8) * 2)
        SYNC;
        FOR_EACH words[k] = stage.words[PAD(item * EACH + k)];
        for (int v = 0; v < 8; v++) counters[PAD(v * 256 + item)] = 0;
        FOR_EACH {
            const uint seen = COUNTER(words[k]);
            ranks[k] = seen >> HALF(words[k]) & 0xFFFF;
            COUNTER(words[k]) = seen + (1 << HALF(words[k]));
        }
        SYNC;
        // Replace each counter with the sum of those before it.
        uint run[8], sum = 0, before = 0, total = 0;
        #pragma unroll
        for (int v = 0; v < 8; v++) run[v] = sum, sum += counters[PAD(item * 8 + v)];
        sums[item] = sum;
        SYNC;
        #pragma unroll
        for (uint j = 0; j < 15; j++) before += j < item % 16 ? sums[item / 16 * 16 + j] : 0;
        if (item % 16 == 15) sixteens[item / 16] = before + sum;
        SYNC;
        #pragma unroll
        for (uint j = 0; j < 16; j++) total += sixteens[j], before += j < item / 16 ? sixteens[j] : 0;
        #pragma unroll
        for (int v = 0; v < 8; v++) counters[PAD(item * 8 + v)] = before + run[v] + (total << 16);
        SYNC;
        FOR_EACH {
            const uint place = ranks[k] + (COUNTER(words[k]) >> HALF(words[k]) & 0xFFFF);
            stage.words[PAD(place)] = words[k];
        }
    }
    SYNC;
    FOR_EACH {
        words[k] = stage.words[PAD(p)];
        if (p && stage.words[PAD(p - 1)] >> 16 != words[k] >> 16) bases[words[k] >> 16] -= p;
    }
    SYNC;
    FOR_EACH ranks[k] = bases[words[k] >> 16] + p, stage.keys[p] = own[k];
    SYNC;
    FOR_EACH if (sorted && p < count) sorted[ranks[k]] = stage.keys[words[k] & 0xFFFF];
    SYNC;
    if (from) FOR_EACH stage.words[p] = p < count ? from[start + p] : 0;
    SYNC;
    if (moved || order) FOR_EACH if (p < count) {
        const uint origin = from ? stage.words[words[k] & 0xFFFF] : first + (words[k] & 0xFFFF);
        if (moved) moved[ranks[k]] = origin;
        else order[ranks[k]] = origin;
    }
}

#endif
