#include "recorder/runtimes/jvm/blobs.h"

#include "base/clock.h"
#include "dso/arch/arch.h"

/* Code is not freed and replaced sooner than this after it was seen, while classes stay. */
#define TRUST_NS (50 * NS_PER_MS)
#define LARGEST_BLOB (16 * MIB)
#define LARGEST_FRAME MIB
#define LARGEST_HEADERS (2 * KIB)
#define FREE_SEGMENT 0xff
#define MOST_HOPS 4096
#define STUB_REACH (16 * KIB)

struct placed_blob {
	struct range range;
	struct jvm_blob *blob;
};

/* The start of a block of a heap, and of the blob in it. */
struct headers {
	uint8_t bytes[LARGEST_HEADERS];
	struct cursor blob;
	bool is_used;
};

const struct jvm_heap *jvm_heap_at(const struct jvm *vm, uint64_t address)
{
	vec_each (heap, &vm->heaps)
		if (range_holds(heap->range, address))
			return heap;
	return NULL;
}

/* A segment's byte says how many segments to go back, and is 0 for the first of a block. */
static uint64_t blob_address(const struct jvm *vm, uint64_t address)
{
	const struct jvm_heap *heap = jvm_heap_at(vm, address);
	uint64_t segment = heap ? (address - heap->range.start) >> heap->segment_bits : 0;
	uint8_t hop;

	for (size_t i = 0; heap && i < MOST_HOPS; i++, segment -= hop) {
		if (!jvm_read(vm, heap->segment_map + segment, &hop, 1) || hop == FREE_SEGMENT ||
		    hop > segment)
			break;
		if (!hop)
			return heap->range.start + (segment << heap->segment_bits) +
			       jvm_at(vm, SIZE_OF_BLOCK);
	}
	return 0;
}

static bool read_headers(const struct jvm *vm, uint64_t blob, struct headers *out)
{
	size_t before = jvm_at(vm, SIZE_OF_BLOCK), size = jvm_at(vm, SIZE_OF_NMETHOD);

	if (before + size > sizeof(out->bytes) ||
	    !jvm_read(vm, blob - before, out->bytes, before + size))
		return false;
	out->blob = cursor_over(out->bytes + before, size);
	out->is_used = jvm_get_copied(vm, cursor_over(out->bytes, before), BLOCK_IS_USED);
	return true;
}

static struct cursor copy_out(struct jvm_blobs *blobs, uint64_t address, uint64_t size)
{
	void *copy =
		size && size <= LARGEST_BLOB ? arena_alloc(&blobs->arena, size + CODE_AFTER) : NULL;

	blobs->size += copy ? size : 0;
	return copy && jvm_read(blobs->vm, address, copy, size) ? cursor_over(copy, size) :
								  (struct cursor){};
}

static struct cursor tail_from(struct cursor all, uint64_t start)
{
	return cursor_slice(all, start, all.left);
}

/* What describes the code lay after it until Java 22, and has since moved out piece by piece. */
static void describe_method(struct jvm_blobs *blobs, struct jvm_blob *blob, struct cursor all)
{
	const struct jvm *vm = blobs->vm;
	uint64_t descriptors = jvm_get_copied(vm, all, NMETHOD_DESCS);
	uint64_t metadata = jvm_get_copied(vm, all, NMETHOD_METADATA);
	uint64_t scopes = jvm_get_copied(vm, all, NMETHOD_SCOPES_OFFSET);

	blob->method = jvm_get_copied(vm, all, NMETHOD_METHOD);
	blob->stubs = blob->range.start + jvm_get_copied(vm, all, NMETHOD_STUBS);
	blob->original_pc = jvm_get_copied(vm, all, NMETHOD_ORIGINAL_PC);
	if (jvm_has(vm, NMETHOD_IMMUTABLE)) {
		struct cursor data = copy_out(blobs, jvm_get_copied(vm, all, NMETHOD_IMMUTABLE),
					      jvm_get_copied(vm, all, NMETHOD_IMMUTABLE_SIZE));

		blob->descriptors = cursor_slice(data, descriptors, scopes);
		blob->scopes = tail_from(data, scopes);
		metadata += jvm_get_copied(vm, all, BLOB_DATA);
	} else {
		if (jvm_has(vm, NMETHOD_SCOPES_ADDRESS))
			scopes =
				jvm_get_copied(vm, all, NMETHOD_SCOPES_ADDRESS) - blob->range.start;
		blob->descriptors = cursor_slice(all, descriptors,
						 jvm_get_copied(vm, all, NMETHOD_DEPENDENCIES));
		blob->scopes = cursor_slice(all, scopes, descriptors);
	}
	if (jvm_has(vm, BLOB_MUTABLE))
		blob->metadata = tail_from(copy_out(blobs, jvm_get_copied(vm, all, BLOB_MUTABLE),
						    jvm_get_copied(vm, all, BLOB_MUTABLE_SIZE)),
					   jvm_get_copied(vm, all, BLOB_RELOCATION_SIZE));
	else
		blob->metadata = tail_from(all, metadata);
}

static enum blob_kind kind_named(const char *name)
{
	if (streq(name, "nmethod") || streq(name, "native nmethod"))
		return BLOB_METHOD;
	if (streq(name, INTERPRETER_NAME))
		return BLOB_INTERPRETER;
	return starts_with(name, "I2C/C2I") ? BLOB_ADAPTERS : BLOB_STUBS;
}

static struct jvm_blob *read_blob(struct jvm_blobs *blobs, uint64_t address)
{
	const struct jvm *vm = blobs->vm;
	struct jvm_blob blob = { .checked_at = monotonic_ns() };
	struct headers headers;
	struct cursor all;
	uint64_t code, words;

	if (!address || !read_headers(vm, address, &headers) || !headers.is_used)
		return NULL;
	all = copy_out(blobs, address, jvm_get_copied(vm, headers.blob, BLOB_SIZE));
	code = jvm_has(vm, BLOB_CODE_ADDRESS) ?
		       jvm_get_copied(vm, all, BLOB_CODE_ADDRESS) - address :
		       jvm_get_copied(vm, all, BLOB_CODE_OFFSET);
	blob.code = cursor_slice(all, code, jvm_get_copied(vm, all, BLOB_DATA));
	jvm_read_string(vm, jvm_get_copied(vm, all, BLOB_NAME), blob.name, sizeof(blob.name));
	if (code < CODE_BEFORE || !blob.code.left || !*blob.name)
		return NULL;
	blob.range = range_of(address, all.left);
	blob.kind = kind_named(blob.name);
	blob.copy = (uint8_t *)all.at;
	blob.code_address = address + code;
	words = jvm_get_copied(vm, all, BLOB_FRAME_SIZE);
	blob.frame_size = words < LARGEST_FRAME ? words * sizeof(uint64_t) : 0;
	blob.frame_complete = jvm_get_copied(vm, all, BLOB_FRAME_COMPLETE);
	if (blob.kind == BLOB_METHOD)
		describe_method(blobs, &blob, all);
	blob.first = unloading_sighting(blobs->unloading);
	return arena_copy(&blobs->arena, &blob, sizeof(blob));
}

/* Those that it overlaps have been freed. */
static bool place(struct jvm_blobs *blobs, struct jvm_blob *blob)
{
	size_t end = ranges_rank(&blobs->placed, blob->range.end - 1), first = end;
	struct placed_blob *at;

	if (!vec_reserve(&blobs->placed, blobs->placed.len + 1))
		return false;
	at = blobs->placed.at;
	while (first && at[first - 1].range.end > blob->range.start)
		at[--first].blob->is_gone = true;
	memmove(at + first + 1, at + end, (blobs->placed.len - end) * sizeof(*at));
	at[first] = (struct placed_blob){ .range = blob->range, .blob = blob };
	blobs->placed.len += 1 - (end - first);
	return true;
}

bool jvm_blob_holds(const struct jvm_blobs *blobs, struct jvm_blob *blob, uint64_t time)
{
	const struct jvm *vm = blobs->vm;
	uint64_t trust_ns = time < blobs->unloading->unsettled_until ? 0 : TRUST_NS;
	struct cursor copy = cursor_over(blob->copy, blob->range.end - blob->range.start);
	enum jvm_field telling = blob->kind == BLOB_METHOD ? NMETHOD_ID : BLOB_NAME;
	struct headers now;

	if (blob->is_gone || time < blob->checked_at + trust_ns || blob->kind == BLOB_INTERPRETER)
		return !blob->is_gone;
	if (!read_headers(vm, blob->range.start, &now))
		return blob->kind != BLOB_METHOD || time < blob->checked_at + JVM_AFTERLIFE_NS;
	blob->checked_at = monotonic_ns();
	blob->is_gone =
		!now.is_used || jvm_get_copied(vm, now.blob, BLOB_SIZE) != copy.left ||
		jvm_get_copied(vm, now.blob, telling) != jvm_get_copied(vm, copy, telling) ||
		(blob->method && jvm_get_copied(vm, now.blob, NMETHOD_METHOD) != blob->method);
	return !blob->is_gone;
}

struct jvm_blob *jvm_blobs_find(struct jvm_blobs *blobs, uint64_t address, uint64_t time)
{
	struct placed_blob *placed = ranges_find(&blobs->placed, address);
	struct jvm_blob *blob = placed ? placed->blob : NULL;

	if (!blob || !jvm_blob_holds(blobs, blob, time)) {
		blob = read_blob(blobs, blob_address(blobs->vm, address));
		if (!blob || !place(blobs, blob))
			return NULL;
	}
	return address - blob->code_address < blob->code.left ? blob : NULL;
}

void jvm_blobs_clear(struct jvm_blobs *blobs)
{
	vec_free(&blobs->placed);
	arena_free(&blobs->arena);
	blobs->size = 0;
}

void jvm_blob_refresh(const struct jvm *vm, struct jvm_blob *blob, uint64_t address)
{
	uint64_t start = address - MIN(address - blob->code_address, STUB_REACH);
	uint64_t end = MIN(address + STUB_REACH, blob->code_address + blob->code.left);

	jvm_read(vm, start, blob->copy + (start - blob->range.start), end - start);
}

uint32_t jvm_blob_scope_at(const struct jvm *vm, const struct jvm_blob *blob, uint64_t offset,
			   bool or_next)
{
	size_t size = jvm_at(vm, SIZE_OF_DESC), low = 0, high = blob->descriptors.left / size;
	struct cursor found;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		found = tail_from(blob->descriptors, middle * size);
		if ((int64_t)jvm_get_copied(vm, found, DESC_PC) < (int64_t)offset)
			low = middle + 1;
		else
			high = middle;
	}
	found = tail_from(blob->descriptors, low * size);
	return or_next || jvm_get_copied(vm, found, DESC_PC) == offset ?
		       jvm_get_copied(vm, found, DESC_SCOPE) :
		       0;
}

/* Methods are numbered from 1, and so are bytecodes, which leaves 0 for a method's entry. */
struct jvm_scope jvm_blob_scope(const struct jvm *vm, const struct jvm_blob *blob, uint32_t offset)
{
	struct cursor in = tail_from(blob->scopes, offset), slot;
	struct jvm_scope scope = { .caller = jvm_take_number(vm, &in) };

	slot = tail_from(blob->metadata,
			 (jvm_take_number(vm, &in) - UINT64_C(1)) * sizeof(uint64_t));
	scope.method = cursor_native_u64(&slot);
	scope.bytecode = (int32_t)(jvm_take_number(vm, &in) - 1);
	return in.overran ? (struct jvm_scope){} : scope;
}
