#include "dso/symbolize/folding.h"

#include <xxhash.h>

#include "base/buffer.h"
#include "dso/arch/arch.h"
#include "dso/symbolize/demangle.h"

/* A landing pad and a jump. */
#define LONGEST_STUB 9

enum linker {
	LINKER_UNKNOWN,
	LINKER_PLAIN, /* only the compiler can have folded, and so no two exported C functions */
	LINKER_FOLDING,
	LINKER_GOLD, /* it also drops the local symbols of what it folds */
};

/* A function that only jumps. gcc leaves one for each exported function that it folds. */
struct jump_stub {
	const struct code_symbol *symbol;
	const struct jump_stub *next;
};

struct folding {
	struct dso_module *mod;
	struct code_symbols *symbols;
	enum linker linker;
	bool holds_glibc; /* linked statically */
	struct map stubs; /* by their target */
	struct map folds; /* by symbol */
};

struct folded_name {
	const char *name, *plain, *signature;
};

struct folded_names {
	struct folded_name *at;
	size_t len, cap;
};

static bool mentions(struct cursor text, const char *word)
{
	return text.left && memmem(text.at, text.left, word, strlen(word));
}

static enum linker linker_of(const struct elf_file *file)
{
	struct cursor comment = elf_file_bytes(file, ".comment");

	if (elf_file_section(file, ".note.gnu.gold-version", NULL))
		return LINKER_GOLD;
	if (mentions(comment, "LLD") || mentions(comment, "mold") || mentions(comment, "rustc"))
		return LINKER_FOLDING;
	return comment.left ? LINKER_PLAIN : LINKER_UNKNOWN;
}

/* glibc's start-up code brings the note. */
static bool holds_glibc(const struct elf_file *file)
{
	GElf_Phdr segment;

	return elf_file_section(file, ".note.ABI-tag", NULL) &&
	       !elf_segment(file, PT_INTERP, &segment);
}

/* Tiny functions come in crowds, so one read serves many. */
struct read_cache {
	struct range offsets;
	uint8_t bytes[4 * KIB];
};

static const uint8_t *read_cached(struct read_cache *cache, int fd, struct range wanted)
{
	if (wanted.start < cache->offsets.start || wanted.end > cache->offsets.end) {
		ssize_t size = pread(fd, cache->bytes, sizeof(cache->bytes), (off_t)wanted.start);

		cache->offsets = range_of(wanted.start, MAX(size, 0));
	}
	return wanted.end <= cache->offsets.end ?
		       cache->bytes + (wanted.start - cache->offsets.start) :
		       NULL;
}

/* 0 unless all that the symbol does is jump. */
static uint64_t stub_target(const struct dso_module *mod, const struct arch *arch,
			    struct read_cache *cache, struct range range)
{
	uint8_t code[LONGEST_STUB + CODE_AFTER] = {};
	uint64_t size = range.end - range.start, offset, at = 0;
	const uint8_t *bytes;
	struct flow flow;

	if (!size || size > LONGEST_STUB ||
	    !loads_offset(mod->binary.loads, range.start, &offset) || offset > INT64_MAX ||
	    !(bytes = read_cached(cache, mod->files.binary, range_of(offset, size))))
		return 0;
	memcpy(code, bytes, size);
	flow = arch->flow(code, arch->word);
	if (flow.goes_on && flow.length == 4)
		flow = arch->flow(code + (at = flow.length), arch->word);
	return flow.kind == FLOW_JUMP && !flow.goes_on && at + flow.length == size ?
		       range.start + at + flow.target :
		       0;
}

static void find_stubs(struct folding *folding)
{
	struct dso_module *mod = folding->mod;
	const struct arch *arch = arch_of_machine(mod->binary.header.e_machine);
	struct symbol_span all = symbols_all(folding->symbols);
	struct read_cache cache = {};

	if (!arch || !module_has_dwarf(mod))
		return;
	vec_each (symbol, &all) {
		uint64_t target = stub_target(mod, arch, &cache, symbol->range);
		struct jump_stub *stub = target ? module_new(mod, struct jump_stub) : NULL;

		if (!stub)
			continue;
		*stub = (struct jump_stub){ .symbol = symbol,
					    .next = map_get_pointer(&folding->stubs, target, 0) };
		module_check(mod, map_put_pointer(&folding->stubs, target, 0, stub));
	}
}

struct folding *folding_open(struct dso_module *mod, struct code_symbols *symbols)
{
	struct folding *folding = module_new(mod, struct folding);

	if (!folding)
		return NULL;
	folding->mod = mod;
	folding->symbols = symbols;
	folding->linker = linker_of(&mod->binary) ?: linker_of(&mod->debug);
	folding->holds_glibc = holds_glibc(module_elf(mod));
	find_stubs(folding);
	return folding;
}

void folding_close(struct folding *folding)
{
	if (!folding)
		return;
	map_free(&folding->stubs);
	map_free(&folding->folds);
}

bool folding_needs_dwarf(const struct folding *folding, const struct code_symbol *symbol)
{
	return folding->linker == LINKER_GOLD || map_get(&folding->stubs, symbol->range.start, 0);
}

static const char *keep(struct dso_module *mod, char *spelled)
{
	const char *kept = module_check(mod, spelled) ? module_printf(mod, "%s", spelled) : NULL;

	free(spelled);
	return kept ?: "";
}

static void add_member(struct dso_module *mod, struct folded_names *members, const char *name)
{
	module_push(mod, members,
		    (struct folded_name){ .name = name,
					  .plain = keep(mod, name_plain(name)),
					  .signature = keep(mod, name_signature(name)) });
}

static void add_symbol(struct folding *folding, struct folded_names *members,
		       const struct code_symbol *symbol)
{
	add_member(folding->mod, members, symbols_describe(folding->symbols, symbol).function);
}

/* What the set of the names at an address knows of each stem, and under 0 of any. */
enum {
	ANY_SYMBOL,
	VERSIONED_SYMBOL,
	RESERVED_SYMBOL
};

/* Whether a name is by convention a second one for a function that has another. */
static bool is_alias(const struct folding *folding, const struct map *stems,
		     const struct code_symbol *symbol)
{
	const char *name = symbol->name;
	size_t len = name_stem_length(name);

	if (symbol->is_obsolete || map_get(stems, XXH3_64bits(name, len), VERSIONED_SYMBOL))
		return true;
	if (name_is_mangled(name))
		return false;
	/* .symver gives the versions of a function to code that has a private name. */
	if (symbol->is_weak || (symbol->is_local && map_get(stems, 0, VERSIONED_SYMBOL)))
		return true;
	/* A C library uses reserved names, and weak ones that linking may make local. */
	if ((folding->linker < LINKER_FOLDING || folding->holds_glibc) &&
	    (name[0] == '_' || (symbol->is_local && map_get(stems, 0, RESERVED_SYMBOL))))
		return true;
	/* __libc_malloc beside malloc, and lseek64 beside lseek. */
	for (size_t at = 1; name[0] == '_' && at < len; at++)
		if (name[at - 1] == '_' &&
		    map_get(stems, XXH3_64bits(name + at, len - at), ANY_SYMBOL))
			return true;
	return len > 2 && starts_with(name + len - 2, "64") &&
	       map_get(stems, XXH3_64bits(name, len - 2), ANY_SYMBOL);
}

static void add_symbols(struct folding *folding, struct folded_names *members,
			const struct code_symbol *best)
{
	struct symbol_span aliases = symbols_beside(folding->symbols, best);
	AUTO(map_free) struct map stems = {};
	const struct code_symbol *exported = NULL;

	vec_each (symbol, &aliases) {
		uint64_t stem = XXH3_64bits(symbol->name, name_stem_length(symbol->name));

		module_check(folding->mod, map_put(&stems, stem, ANY_SYMBOL, 1));
		if (strchr(symbol->name, '@'))
			module_check(folding->mod, map_put(&stems, stem, VERSIONED_SYMBOL, 1));
		if (symbol->is_obsolete || strchr(symbol->name, '@'))
			module_check(folding->mod, map_put(&stems, 0, VERSIONED_SYMBOL, 1));
		if (starts_with(symbol->name, "__"))
			module_check(folding->mod, map_put(&stems, 0, RESERVED_SYMBOL, 1));
	}
	vec_each (symbol, &aliases) {
		if (symbol->range.end != best->range.end || symbol->is_resolver ||
		    is_alias(folding, &stems, symbol))
			continue;
		if (folding->linker != LINKER_PLAIN || symbol->is_local ||
		    name_is_mangled(symbol->name))
			add_symbol(folding, members, symbol);
		else if (!exported || symbol == best)
			exported = symbol;
	}
	if (exported || !members->len)
		add_symbol(folding, members, exported ?: best);
}

static int compare_members(const void *left, const void *right)
{
	const struct folded_name *a = left, *b = right;

	return strcmp(a->plain, b->plain)		  ?:
		       strcmp(b->signature, a->signature) ?:
							    strcmp(a->name, b->name);
}

/* The variants of a constructor have one signature, and DWARF may give a name with none. */
static void drop_repeats(struct folded_names *members)
{
	size_t kept = 0;

	vec_sort(members, compare_members);
	vec_each (member, members) {
		const struct folded_name *last = kept ? &members->at[kept - 1] : NULL;

		if (!last || !(streq(member->signature, last->signature) ||
			       streq(member->signature, last->plain)))
			members->at[kept++] = *member;
	}
	members->len = kept;
}

static void add_dropped(struct folding *folding, struct folded_names *members,
			const struct code_symbol *best, struct debug_info *dwarf)
{
	AUTO_VEC struct strings names = {};
	struct folded_names described = {};

	debug_info_functions_at(dwarf, best->range.start, &names);
	vec_each (name, &names)
		add_member(folding->mod, &described, *name);
	drop_repeats(&described);
	/* DWARF spells some names otherwise than their symbols do, so the two lists do not mix. */
	if (described.len > members->len) {
		vec_free(members);
		*members = described;
	} else {
		vec_free(&described);
	}
}

static bool share_a_template(const char *a, const char *b)
{
	const char *a_end = strrchr(a, '>'), *b_end = strrchr(b, '>');

	return a_end && b_end && streq(a_end, b_end) && strncmp(a, b, strcspn(a, "<") + 1) == 0;
}

static struct fold join(struct dso_module *mod, const struct folded_names *members)
{
	AUTO(buffer_free) struct buffer text = {};
	struct fold fold = { .is_one_template = true };

	vec_each (member, members) {
		buffer_printf(&text, "%s%s", text.len ? NAME_SEPARATOR : "", member->name);
		fold.is_one_template &= share_a_template(member->plain, members->at->plain);
	}
	if (module_check(mod, !text.failed))
		fold.name = module_printf(mod, "%s", buffer_text(&text));
	return fold;
}

static struct fold describe(struct folding *folding, const struct code_symbol *symbol,
			    struct debug_info *dwarf)
{
	const struct jump_stub *stub = map_get_pointer(&folding->stubs, symbol->range.start, 0);
	AUTO_VEC struct folded_names members = {};
	struct fold fold = {};

	add_symbols(folding, &members, symbol);
	drop_repeats(&members);
	if (dwarf && folding->linker == LINKER_GOLD)
		add_dropped(folding, &members, symbol, dwarf);
	for (; dwarf && stub; stub = stub->next)
		if (debug_info_lost_its_code(dwarf, stub->symbol, symbol->range.start))
			add_symbol(folding, &members, stub->symbol);
	drop_repeats(&members);
	if (members.len > 1)
		fold = join(folding->mod, &members);
	return fold;
}

struct fold folding_find(struct folding *folding, const struct code_symbol *symbol,
			 struct debug_info *dwarf)
{
	struct fold *fold;

	if (!dwarf && symbols_beside(folding->symbols, symbol).len == 1)
		return (struct fold){};
	fold = map_get_pointer(&folding->folds, (uintptr_t)symbol, 0);
	if (fold)
		return *fold;
	fold = module_new_in(folding->mod, &folding->folds, (uintptr_t)symbol, 0, sizeof(*fold));
	return fold ? *fold = describe(folding, symbol, dwarf) : (struct fold){};
}
