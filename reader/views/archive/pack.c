#include "reader/views/archive/pack.h"

#include <ctype.h>
#include <xxhash.h>

#include "base/parking.h"
#include "dso/elf/hash.h"
#include "dso/store/store.h"
#include "reader/profile/binaries.h"
#include "reader/profile/vdso.h"
#include "reader/trace/bundle/tar.h"

#define BLOCK (64 * KIB)
#define LONGEST_BASE_NAME 60

void packer_free(struct packer *packer)
{
	vec_each (fd, &packer->fds)
		parked_close(fd);
	vec_free(&packer->fds);
	vec_free(&packer->sources);
	map_free(&packer->by_content);
	manifest_free(&packer->manifest);
}

/* Whatever a path held, its member's name is one that plain tar can safely unpack. */
static const char *member_name(struct packer *packer, const struct member *member)
{
	static const char *const folders[] = { "traces", "files", "sources" };
	char *name = arena_printf(&packer->manifest.arena, "%s/%s/%.*s", folders[member->kind],
				  cookie_hex(&member->content).text, LONGEST_BASE_NAME,
				  path_base(member->origin));
	char *base = name ? (char *)path_base(name) : NULL;

	for (char *at = base; at && *at; at++)
		if (!isalnum((unsigned char)*at) && (at == base || !strchr("+-.", *at)))
			*at = '_';
	return base && !*base ? arena_printf(&packer->manifest.arena, "%s_", name) : name;
}

/* A binary is the same member wherever it came from. */
static XXH128_hash_t member_key(const struct member *member)
{
	const char *origin = member->kind == MEMBER_FILE ? "" : member->origin;

	return XXH3_128bits_withSeed(member->content.bytes, member->content.len,
				     XXH3_64bits_withSeed(origin, strlen(origin), member->kind));
}

static struct member *find_member(const struct packer *packer, const struct member *like)
{
	XXH128_hash_t key = member_key(like);
	size_t number = map_get(&packer->by_content, key.high64, key.low64);

	return number ? &packer->manifest.members.at[number - 1] : NULL;
}

static bool index_last_member(struct packer *packer)
{
	XXH128_hash_t key = member_key(vec_last(&packer->manifest.members));

	return map_put(&packer->by_content, key.high64, key.low64, packer->manifest.members.len);
}

static bool add_key(struct packer *packer, struct member *member, const char *key)
{
	vec_each (known, &member->keys)
		if (streq(*known, key))
			return true;
	return !*key ||
	       ((key = arena_string(&packer->manifest.arena, key)) && vec_push(&member->keys, key));
}

bool packer_add(struct packer *packer, enum member_kind kind, int fd, const char *origin,
		const char *key, struct error *err)
{
	struct member member = { .kind = kind,
				 .origin = arena_string(&packer->manifest.arena, origin) };
	AUTO_CLOSE int copy = parked_open(fd);
	struct member *known;
	struct stat status;

	if (copy < 0 || fstat(copy, &status) != 0 || !hash_content(copy, &member.content))
		return fail_errno(err, "cannot read %s", origin);
	if (!member.origin)
		return fail_memory(err);
	known = find_member(packer, &member);
	if (known)
		return add_key(packer, known, key) || fail_memory(err);
	member.size = status.st_size;
	member.name = member_name(packer, &member);
	if (!member.name || !vec_reserve(&packer->fds, packer->fds.len + 1) ||
	    !vec_push(&packer->manifest.members, member))
		return fail_memory(err);
	packer->fds.at[packer->fds.len++] = park(take_fd(&copy));
	packer->bytes += member.size;
	return (index_last_member(packer) &&
		add_key(packer, vec_last(&packer->manifest.members), key)) ||
	       fail_memory(err);
}

struct companion_packer {
	struct packer *packer;
	struct binary *binary;
	struct cookies owner;
	struct error *err;
};

/* One that is missing has been warned of already, by the naming. */
static bool add_linked(void *context, const struct dwarf_link *link)
{
	const struct companion_packer *packing = context;
	struct binary *binary = packing->binary;
	struct key key = dwarf_link_key(link, &packing->owner);
	struct path package = path_printf("%s.dwp", binary->record.path), path;

	/* Only dwz's file has an id that is sure. Of the others, the symbolizer picks when it
	 * reads. */
	for (unsigned i = 0; !i || link->kind != DWARF_LINK_ALT; i++) {
		AUTO_CLOSE int fd = resolution_open_linked(&binary->resolution, link, i, &path);

		if (fd < 0)
			break;
		if (!packer_add(packing->packer, MEMBER_FILE, fd,
				*link->name ? link->name : package.text, key.text, packing->err))
			return false;
	}
	return true;
}

static bool hash_parked(int ticket, struct cookie *content)
{
	AUTO_CLOSE int fd = parked_open(ticket);

	return fd >= 0 && hash_content(fd, content);
}

static bool add_binary(struct packer *packer, struct binary *binary, struct error *err)
{
	const struct resolution *resolution = &binary->resolution;
	const struct object_record *record = &binary->record;
	struct companion_packer packing = {
		.packer = packer, .binary = binary, .owner = record->identity.cookies, .err = err
	};
	AUTO_CLOSE int richest = parked_open(resolution->debug.fd >= 0 ? resolution->debug.fd :
									 resolution->binary.fd);
	AUTO(elf_file_close) struct elf_file debug = {};

	/* If the trace has no hash, the file's own keeps its debug files from another's. */
	if (!packing.owner.content.len && resolution->binary.fd >= 0 &&
	    !hash_parked(resolution->binary.fd, &packing.owner.content))
		return fail_errno(err, "cannot read %s", resolution->binary.path);
	if (resolution->binary.fd >= 0 &&
	    !packer_add(packer, MEMBER_FILE, resolution->binary.fd, record->path,
			dso_id_key(&resolution->wanted).text, err))
		return false;
	if (resolution->debug.fd >= 0 &&
	    !packer_add(packer, MEMBER_FILE, resolution->debug.fd,
			path_printf("%s.debug", record->path).text,
			key_of(KEY_DEBUG, key_cookie(&packing.owner)).text, err))
		return false;
	if (!resolution->has_dwarf || !elf_file_open(&debug, richest, err))
		return true;
	error_set_memory(err);
	return dwarf_links_each(&debug, add_linked, &packing);
}

/* Its names are in the trace. Its code is for those who want to look at the instructions. */
static bool add_vdso(struct packer *packer, struct profile *profile, const struct binary *binary,
		     struct error *err)
{
	AUTO(resolution_free) struct resolution resolution = {};

	if (!profile_find_vdso(profile, binary, &resolution, err))
		return false;
	return resolution.binary.fd < 0 ||
	       packer_add(packer, MEMBER_FILE, resolution.binary.fd, "vdso",
			  dso_id_key(&resolution.wanted).text, err);
}

static bool has_trace(const struct packer *packer, const char *name)
{
	vec_each (member, &packer->manifest.members)
		if (member->kind == MEMBER_TRACE && streq(member->origin, name))
			return true;
	return false;
}

/* Two traces of one name, from two directories, must both be reachable. */
static struct path trace_name(const struct packer *packer, const char *wanted)
{
	struct path stem = path_printf("%.*s", NAME_MAX, wanted), name;

	for (char *colon; (colon = strchr(stem.text, ':'));)
		*colon = '_';
	name = stem;
	for (unsigned number = 2; has_trace(packer, name.text); number++)
		name = path_printf("%s.%u", stem.text, number);
	return name;
}

bool packer_add_profile(struct packer *packer, struct profile *profile, struct error *err)
{
	const struct input *input = &profile->trace.input;

	if (!packer_add(packer, MEMBER_TRACE, input->fd, trace_name(packer, input->trace_name).text,
			"", err))
		return false;
	vec_each (each, &profile->trace.binaries) {
		struct binary *binary = *each;

		if (binary->sites.len && resolution_path(&binary->resolution) &&
		    !add_binary(packer, binary, err))
			return false;
		if (binary->record.kind == OBJECT_VDSO && !add_vdso(packer, profile, binary, err))
			return false;
	}
	return true;
}

static bool write_header(const struct tar *tar, const char *name, uint64_t size,
			 struct timespec mtime, struct error *err)
{
	struct archive_entry *entry = tar->archive_entry_new();
	int result;

	if (!entry)
		return fail_memory(err);
	tar->archive_entry_set_pathname(entry, name);
	tar->archive_entry_set_mode(entry, AE_IFREG | 0644);
	tar->archive_entry_set_size(entry, (int64_t)size);
	tar->archive_entry_set_mtime(entry, mtime.tv_sec, mtime.tv_nsec);
	result = tar->archive_write_header(tar->archive, entry);
	tar->archive_entry_free(entry);
	return result >= ARCHIVE_WARN || tar_fail(tar, err);
}

static bool write_data(const struct tar *tar, const void *data, size_t size, struct error *err)
{
	return tar->archive_write_data(tar->archive, data, size) == (ssize_t)size ||
	       tar_fail(tar, err);
}

static bool write_member(const struct tar *tar, const struct member *member, int ticket,
			 struct error *err)
{
	AUTO_CLOSE int fd = parked_open(ticket);
	char block[BLOCK];
	struct cookie content;
	struct stat status;

	if (fd < 0 || fstat(fd, &status) != 0)
		return fail_errno(err, "cannot read %s", member->origin);
	if (!write_header(tar, member->name, member->size, status.st_mtim, err))
		return false;
	for (uint64_t done = 0; done < member->size; done += BLOCK) {
		size_t part = MIN(member->size - done, BLOCK);

		if (!read_at(fd, block, part, done))
			return fail_errno(err, "cannot read %s", member->origin);
		if (!write_data(tar, block, part, err))
			return false;
	}
	return (hash_content(fd, &content) && cookie_equal(&content, &member->content)) ||
	       fail(err, "%s changed while it was being archived", member->origin);
}

/* Traces come first, so that a bundle which is cut short still has them. */
static bool write_members(const struct packer *packer, const struct tar *tar,
			  const struct listener *listener, struct error *err)
{
	for (enum member_kind kind = MEMBER_TRACE; kind < MEMBER_UNKNOWN; kind++) {
		for (size_t i = 0; i < packer->fds.len; i++) {
			const struct member *member = &packer->manifest.members.at[i];

			if (member->kind != kind)
				continue;
			tell_progress(listener, "packing %s", member->origin);
			if (!write_member(tar, member, packer->fds.at[i], err))
				return false;
		}
	}
	tell_progress_done(listener);
	return true;
}

bool packer_write(const struct packer *packer, int fd, const struct listener *listener,
		  struct error *err)
{
	AUTO(buffer_free) struct buffer manifest = {};
	AUTO(tar_free) struct tar tar = {};

	if (!tar_load(&tar, err))
		return false;
	manifest_print(&packer->manifest, &manifest);
	tar.archive = tar.archive_write_new();
	if (!tar.archive || manifest.failed)
		return fail_memory(err);
	if (manifest.len > MANIFEST_MAX_SIZE)
		return fail(err, "there are too many files for one bundle");
	if (tar.archive_write_add_filter_zstd(tar.archive) != ARCHIVE_OK ||
	    tar.archive_write_set_format_pax(tar.archive) != ARCHIVE_OK ||
	    tar.archive_write_set_bytes_in_last_block(tar.archive, 1) != ARCHIVE_OK ||
	    tar.archive_write_open_fd(tar.archive, fd) != ARCHIVE_OK)
		return tar_fail(&tar, err);
	return write_header(&tar, MANIFEST_NAME, manifest.len,
			    (struct timespec){ .tv_sec = time(NULL) }, err) &&
	       write_data(&tar, manifest.at, manifest.len, err) &&
	       write_members(packer, &tar, listener, err) &&
	       (tar.archive_write_close(tar.archive) == ARCHIVE_OK || tar_fail(&tar, err));
}
