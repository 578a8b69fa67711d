#include "dso/resolve/match.h"

#include "base/units.h"
#include "dso/dwarf/debug_files.h"
#include "dso/elf/hash.h"

/* Reproducible builds give every file an mtime of 0 or 1. */
#define CLAMPED_MTIME_NS ((int64_t)NS_PER_SECOND)

const char *match_name(enum match match)
{
	static const char *const names[] = {
		[MATCH_NONE] = "none",	 [MATCH_BUILD_ID] = "build-id",
		[MATCH_MTIME] = "mtime", [MATCH_CONTENT] = "content",
		[MATCH_PATH] = "path",	 [MATCH_EMBEDDED] = "embedded",
	};

	return names[match];
}

struct key dso_id_key(const struct dso_id *wanted)
{
	const struct cookie *build_id = &wanted->identity.cookies.build_id;
	struct cookie path = hash_bytes(wanted->path, strlen(wanted->path));

	if (build_id->len)
		return key_of(KEY_BUILD_ID, build_id);
	/* Under its path too, it would be offered to a trace that knows no more than the path. */
	return wanted->identity.cookies.content.len ? (struct key){ .text = "" } :
						      key_of(KEY_PATH, &path);
}

void opened_file_close(struct opened_file *file)
{
	elf_file_close(&file->elf);
	close_fd(&file->fd);
}

bool opened_file_hash(struct opened_file *file, struct error *reason)
{
	if (!file->hashed &&
	    !(file->memory && store_recall(file->memory, &file->stamp, &file->cookies)) &&
	    !hash_file(file->fd, &file->cookies))
		return fail_errno(reason, "cannot read it");
	file->hashed = true;
	return true;
}

static bool is_same_program(const struct dso_id *wanted, struct opened_file *file,
			    struct error *reason)
{
	const struct cookies *known = &wanted->identity.cookies;

	if (cookie_equal(&known->content, &file->cookies.content))
		return true;
	if (!same_layout(wanted->loads, file->elf.loads))
		return fail(reason, "it has the same build-id, but its code is laid out otherwise");
	if (!known->code.len && !known->names.len)
		return true;
	/* A debug-only file has no code, and may be huge: only its symbols are compared. */
	if (!elf_file_has_code(&file->elf))
		file->cookies.names = known->names.len ? hash_names(&file->elf) : known->names;
	else if (!opened_file_hash(file, reason))
		return false;
	if (cookie_contradicts(&known->code, &file->cookies.code))
		return fail(reason, "it has the same build-id, but other code");
	if (cookie_contradicts(&known->names, &file->cookies.names))
		return fail(reason, "it has the same build-id, but other functions");
	return true;
}

/* The build-id is at the start of a file, and the table that leads to its names at the end. */
static bool is_cut_short(const struct dso_id *wanted, const struct opened_file *file)
{
	const GElf_Ehdr *header = &file->elf.header;

	return file->stamp.size != wanted->identity.size &&
	       header->e_shoff + (uint64_t)header->e_shnum * header->e_shentsize > file->stamp.size;
}

static bool has_build_id(const struct dso_id *wanted, const struct opened_file *file,
			 struct error *reason)
{
	const struct cookie *build_id = &file->elf.build_id;

	if (!build_id->len)
		return fail(reason, "it has no build-id");
	if (!cookie_equal(&wanted->identity.cookies.build_id, build_id))
		return fail(reason, "its build-id is %s", cookie_hex(build_id).text);
	return !is_cut_short(wanted, file) || fail(reason, "it is cut short");
}

static enum match match_bytes(const struct identity *known, struct opened_file *file,
			      struct error *reason)
{
	bool same_time = file->stamp.mtime_ns == known->mtime_ns;

	if (file->stamp.size != known->size) {
		error_set(reason, "it has %s bytes, and was modified %s",
			  say_count(file->stamp.size).text, say_date(file->stamp.mtime_ns).text);
		return MATCH_NONE;
	}
	if (known->cookies.content.len && !file->cookies.content.len &&
	    !opened_file_hash(file, reason))
		return MATCH_NONE;
	if (cookie_equal(&known->cookies.content, &file->cookies.content))
		return same_time ? MATCH_MTIME : MATCH_CONTENT;
	if (same_time && !known->cookies.content.len && !file->elf.build_id.len) {
		if (known->mtime_ns > CLAMPED_MTIME_NS)
			return MATCH_MTIME;
		error_set(reason,
			  "every build has that mtime, and the trace has no hash of the file");
		return MATCH_NONE;
	}
	if (same_time)
		error_set(reason, "it has the same size and mtime, but other bytes");
	else
		error_set(reason, "it was modified %s%s", say_date(file->stamp.mtime_ns).text,
			  known->cookies.content.len ? ", and has other bytes" : "");
	return MATCH_NONE;
}

/* Nothing is held against a file if the kind of machine is not known here. */
static bool could_run(const char *machine, unsigned elf_machine)
{
	static const struct {
		const char *prefix;
		unsigned own, compatible;
	} kinds[] = {
		{ .prefix = "x86_64", .own = EM_X86_64, .compatible = EM_386 },
		{ .prefix = "i686", .own = EM_386, .compatible = EM_X86_64 },
		{ .prefix = "aarch64", .own = EM_AARCH64, .compatible = EM_ARM },
		{ .prefix = "arm", .own = EM_ARM, .compatible = EM_AARCH64 },
		{ .prefix = "ppc", .own = EM_PPC64, .compatible = EM_PPC },
		{ .prefix = "s390", .own = EM_S390, .compatible = EM_S390 },
		{ .prefix = "riscv", .own = EM_RISCV, .compatible = EM_RISCV },
	};

	for (size_t i = 0; machine && i < ARRAY_SIZE(kinds); i++)
		if (starts_with(machine, kinds[i].prefix))
			return elf_machine == kinds[i].own || elf_machine == kinds[i].compatible;
	return true;
}

enum match dso_id_match(const struct dso_id *wanted, struct opened_file *file, bool *met_impostor,
			struct error *reason)
{
	if (wanted->identity.cookies.build_id.len) {
		if (!has_build_id(wanted, file, reason))
			return MATCH_NONE;
		if (is_same_program(wanted, file, reason))
			return MATCH_BUILD_ID;
		*met_impostor = true;
	} else if (wanted->unproven) {
		error_set(reason, "nothing shows that it is the file that ran");
	} else if (wanted->identity.size) {
		return match_bytes(&wanted->identity, file, reason);
	} else if (could_run(wanted->machine, file->elf.header.e_machine)) {
		return MATCH_PATH;
	} else {
		error_set(reason, "it is not a binary for %s", wanted->machine);
	}
	return MATCH_NONE;
}

void dso_id_describe(const struct dso_id *wanted, struct buffer *out)
{
	const struct identity *identity = &wanted->identity;

	if (identity->cookies.build_id.len)
		buffer_printf(out, "build-id %s", cookie_hex(&identity->cookies.build_id).text);
	else
		buffer_printf(out, "no build-id");
	if (wanted->unproven)
		buffer_printf(out, "; the file changed or went before the recorder could read it");
	else if (identity->size)
		buffer_printf(out, ", %s bytes, modified %s", say_count(identity->size).text,
			      say_date(identity->mtime_ns).text);
}
