/* Vectors, maps, arenas, ranges, and the buffer and cursor that all coding goes through. */
#include "base/arena.h"
#include "base/buffer.h"
#include "base/cursor.h"
#include "base/parallel.h"
#include "base/range.h"
#include "tests/unit/harness.h"
#include "tests/unit/random.h"

#define KEYS 500

TEST_LOOP(a_map_agrees_with_an_array, 4)
{
	AUTO(map_free) struct map map = {};
	uintptr_t model[KEYS] = {};
	size_t present = 0, visited = 0;
	uint64_t state = _i;

	for (uintptr_t value = 1; value < 20000; value++) {
		size_t key = random_below(&state, KEYS);

		ck_assert_uint_eq(map_get(&map, key / 8, key % 8), model[key]);
		present -= model[key] != 0;
		model[key] = random_below(&state, 3) ? value : 0;
		present += model[key] != 0;
		if (model[key])
			ck_assert(map_put(&map, key / 8, key % 8, value));
		else
			map_remove(&map, key / 8, key % 8);
	}
	map_each (entry, &map)
		visited += entry->value.number == model[entry->a * 8 + entry->b];
	ck_assert_uint_eq(visited, present);
	ck_assert_uint_eq(map.len, present);
}

TEST(a_vector_keeps_its_items_as_it_changes)
{
	AUTO_VEC struct indices vector = {};
	uint32_t sum = 0;

	for (uint32_t i = 1; i <= 100; i++)
		ck_assert(vec_push(&vector, i));
	vec_drop_front(&vector, 97);
	ck_assert(vec_extend(&vector, 50) && vec_extend(&vector, 1));
	ck_assert(!vec_reserve(&vector, SIZE_MAX));
	vec_each (item, &vector)
		sum += *item;
	ck_assert_uint_eq(vector.len, 50);
	ck_assert_uint_eq(sum, 98 + 99 + 100);
}

TEST(an_arena_gives_zeroed_and_aligned_memory)
{
	static const char zeros[100000];
	AUTO(arena_free) struct arena arena = {};
	const char *first = arena_printf(&arena, "%s %d", "kept", 1);

	for (size_t size = 0; size < sizeof(zeros); size = size * 2 + 1) {
		char *block = arena_alloc(&arena, size);

		ck_assert(block && (uintptr_t)block % 8 == 0 && memcmp(block, zeros, size) == 0);
		memset(block, 0xff, size);
	}
	ck_assert_ptr_null(arena_alloc(&arena, SIZE_MAX));
	ck_assert_str_eq(first, "kept 1");
}

TEST(a_pool_keeps_one_copy)
{
	AUTO(pool_free) struct pool pool = {};
	const char *main_name = pool_string(&pool, "main");

	ck_assert_ptr_eq(pool_text(&pool, "main.c", 4), main_name);
	ck_assert_ptr_ne(pool_string(&pool, "main.c"), main_name);
	ck_assert_str_eq(main_name, "main");
}

TEST(a_range_is_found_only_where_it_lies)
{
	struct item {
		struct range range;
	} items[] = { { .range = { .start = 30, .end = 40 } },
		      { .range = { .start = 10, .end = 20 } },
		      { .range = { .start = 20, .end = 25 } } };
	VEC(struct item) vector = { .at = items, .len = ARRAY_SIZE(items) };

	vec_sort(&vector, range_compare);
	for (uint64_t address = 0; address < 50; address++) {
		const struct item *found = ranges_find(&vector, address), *holder = NULL;

		vec_each (item, &vector)
			if (range_holds(item->range, address))
				holder = item;
		ck_assert_ptr_eq(found, holder);
	}
}

TEST(varints_come_back_at_every_length)
{
	for (unsigned bit = 0; bit < 64; bit++) {
		AUTO(buffer_free) struct buffer out = {};
		uint64_t value = UINT64_C(1) << bit;
		struct cursor in;

		buffer_uint(&out, value);
		ck_assert_uint_eq(out.len, bit / 7 + 1);
		buffer_sint(&out, (int64_t)-value);
		buffer_sint(&out, (int64_t)(value - 1));
		in = cursor_over(out.at, out.len);
		ck_assert_uint_eq(cursor_uint(&in), value);
		ck_assert_int_eq(cursor_sint(&in), (int64_t)-value);
		ck_assert_int_eq(cursor_sint(&in), (int64_t)(value - 1));
		ck_assert(!in.left && !in.overran);
	}
}

static const char *const bad_varints[] = {
	"",
	"\x80",
	"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x02",
	"\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x01",
};

TEST_LOOP(a_bad_varint_spoils_the_cursor, ARRAY_SIZE(bad_varints))
{
	struct cursor in = cursor_over(bad_varints[_i], strlen(bad_varints[_i]));

	ck_assert_uint_eq(cursor_uint(&in), 0);
	ck_assert(in.overran && !in.left);
}

TEST(a_cursor_stays_inside_its_bytes)
{
	struct cursor in = cursor_over("ab\0cd", 5), list = cursor_over("\3ab", 3);

	ck_assert_str_eq(cursor_c_string(&in), "ab");
	ck_assert_str_eq(cursor_c_string(&in), "");
	ck_assert_uint_eq(cursor_native_u64(&in), 0);
	ck_assert_uint_eq(cursor_count(&list), 0);
	ck_assert(in.overran && list.overran);
}

TEST(a_buffer_that_failed_stays_failed)
{
	AUTO(buffer_free) struct buffer out = {};

	buffer_printf(&out, "%d", 1);
	buffer_printf(&out, "%s", "2");
	ck_assert_str_eq(buffer_text(&out), "12");
	ck_assert_ptr_null(buffer_room(&out, SIZE_MAX));
	buffer_uint(&out, 3);
	ck_assert(out.failed && out.len == 2);
}

static void count_call(void *context, size_t index)
{
	((unsigned *)context)[index]++;
}

TEST(each_parallel_job_runs_once)
{
	unsigned calls[KEYS + 1] = {};

	parallel_for(0, count_call, calls);
	parallel_for(KEYS, count_call, calls);
	for (size_t i = 0; i <= KEYS; i++)
		ck_assert_uint_eq(calls[i], i < KEYS);
}
