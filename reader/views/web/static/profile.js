// The page of one profile: what is chosen on the timeline filters the graph and the table.

const KIND_HUES = [0, 10, 38, 192, 105];
const MOST_THREADS_OFFERED = 500;

/** @param {string} name */
function hashOf(name) {
    let hash = 0;
    for (let i = 0; i < name.length; i++)
        hash = (hash * 31 + name.charCodeAt(i)) >>> 0;
    return hash;
}

/**
 * The hue tells the kind of code, and varies a little by name so that neighbours differ.
 * @param {FrameName} frame
 */
function frameColor([name, kind]) {
    const hash = hashOf(name);
    return tint(KIND_HUES[kind] + hash % 16, kind ? 1 : 0, (hash >>> 4) % 8);
}

/** @type {(data: ProfileData, thread: number) => string} */
const threadName = (data, thread) => {
    const [comm, pid, tid, host] = data.threads[thread];
    return `${host && `${host}: `}${comm} ${pid === tid ? pid : `${pid}/${tid}`}`;
};

class ProfilePage {
    /** @param {ProfileData & Notices} data */
    constructor(data) {
        this.data = data;
        this.samples = new Samples(data);
        /** @type {((thread: number) => boolean)[]} For each option of the menu. */
        this.threadTests = [() => true];
        this.isInverted = false;
        this.timeline = new Timeline(this.samples.end, data.slice, () => this.filter());
        this.event = data.events[0];
        this.sums = this.samples.sum(this.choice());
        this.flame = new FlameGraph(data.frames, this.root());
        this.table = this.makeTable();

        showHeading(data.command.join(' ') || 'Profile',
            [data.host, data.cpu, data.date, `${sayDuration(data.duration)} long`]);
        byId('timeline-status').textContent = 'Drag over a range of time to see only that' +
            (data.tracks.some(track => track.spans.length) ? ', or click a span.' : '.');
        byId('event').append(...data.events.map(({name}) => new Option(name)));
        this.offerThreads();
        for (const id of ['event', 'thread'])
            byId(id).addEventListener('change', () => this.choose());
        this.showChoice();
        this.showSums();
    }

    /** @returns {Choice} */
    choice() {
        const takes = this.threadTests[Number(inputById('thread').value)];
        const threads = this.data.threads.map((_, thread) => takes(thread));
        return {event: this.event, threads, ...this.timeline.range};
    }

    /** By the name that several share, and one by one; the busiest come first. */
    offerThreads() {
        const {threads} = this.data;
        const weights = new Float64Array(threads.length);
        this.samples.stacks.thread.forEach(
            (thread, stack) => weights[thread] += this.sums.ofStack.weight[stack]);
        const order = [...threads.keys()].sort((a, b) => weights[b] - weights[a]);
        /** @type {Map<string, number>} */
        const counts = new Map();
        for (const [comm] of order.map(thread => threads[thread]))
            counts.set(comm, (counts.get(comm) || 0) + 1);
        /** @type {(text: string, test: (thread: number) => boolean) => void} */
        const offer = (text, test) =>
            byId('thread').append(new Option(text, String(this.threadTests.push(test) - 1)));
        byId('thread').append(
            new Option(threads.length > 1 ? `all ${threads.length}` : 'all', '0'));
        for (const [comm, count] of [...counts].slice(0, MOST_THREADS_OFFERED)) {
            if (count > 1 && count < threads.length)
                offer(`${comm}, all ${count}`, thread => threads[thread][0] === comm);
        }
        for (const one of order.slice(0, MOST_THREADS_OFFERED))
            offer(threadName(this.data, one), thread => thread === one);
        if (order.length > MOST_THREADS_OFFERED)
            this.data.notes.push(`the menu has only the ${MOST_THREADS_OFFERED} busiest threads`);
    }

    choose() {
        this.event =
            this.data.events[/** @type {HTMLSelectElement} */ (byId('event')).selectedIndex];
        this.showChoice();
        this.filter();
    }

    showChoice() {
        const {warnings, notes} = this.data;
        showNotices({warnings: [...this.event.warnings, ...warnings], notes});
        this.timeline.show(lanesFor(this.samples, this.choice()));
    }

    filter() {
        this.sums = this.samples.sum(this.choice());
        this.showSums();
    }

    showSums() {
        const {weight, samples} = this.sums.ofCall;
        const {hasIntervals, isTime, what} = this.event;
        byId('sum').textContent = samples[0] ?
            `${this.sayWeight(weight[0])} ${isTime ? 'of ' : ''}${what}` +
                (hasIntervals ? '' : `, ${sayMany(samples[0], 'sample')}`) :
                                'No samples';
        this.flame.show(this.root(), true);
        this.search();
        this.showLegend();
    }

    showLegend() {
        const {frames} = this.data;
        const kinds = new Set(frames.map(([, kind], id) => this.sums.total.weight[id] && kind));
        const states =
            this.event.parts.length > 1 ? this.event.parts.map(([, of]) => STATES[of]) : [];
        showLegend('states', states.map(({hue, name}) => [tint(hue, 1, -5), name]));
        showLegend('legend',
            [...kinds].filter(Boolean).sort().map(
                kind => [tint(KIND_HUES[kind] + 8, 1), FRAME_KINDS[kind]]));
    }

    redraw() {
        this.timeline.draw();
        this.flame.layOut();
        this.showLegend();
    }

    /** @param {boolean} isInverted */
    invert(isInverted) {
        this.isInverted = isInverted;
        this.flame.show(this.root(), false);
    }

    search() {
        const {frames, functionCount} = this.data;
        const matcher = matcherFor(inputById('search').value);
        const matches = matcher && frames.map(([name]) => matcher(name));
        const rows = [...frames.keys()].filter(
            id => id < functionCount && this.sums.total.samples[id] && (!matches || matches[id]));
        const weight = matches && this.samples.weighMatches(this.sums, matches);
        byId('matched').textContent =
            weight === null ? '' : `${sayShare(weight, this.sums.ofCall.weight[0])} matched`;
        byId('table-remark').textContent = matches ? 'that match the search' : '';
        this.flame.matches = matches;
        this.flame.draw();
        this.table.show(rows.sort((a, b) => this.sums.total.weight[b] - this.sums.total.weight[a]));
    }

    /** @param {number} weight */
    sayWeight(weight) {
        return (this.event.isTime ? sayDuration : sayCount)(weight);
    }

    /**
	 * @param {number} id
	 * @param {number} weight
	 * @param {number} samples
	 * @param {() => Frame[]} expand
	 * @returns {Frame}
	 */
    frame(id, weight, samples, expand) {
        const describe =
            () => [`${sayShare(weight, this.sums.ofCall.weight[0])}, ${this.sayWeight(weight)}` +
                (this.event.hasIntervals ? '' : `, ${sayMany(samples, 'sample')}`)];
        const color = () => id < 0 ? tint(0, 0) : frameColor(this.data.frames[id]);
        return {id, value: weight, expand, describe, color};
    }

    root() {
        if (!this.isInverted)
            return this.callees(0);
        const stacks = [...this.sums.ofStack.weight.keys()];
        const chosen = stacks.filter(stack => this.sums.ofStack.samples[stack]);
        return this.callers(-1, chosen, chosen.map(stack => this.samples.selfCall(stack)));
    }

    /**
	 * @param {number} call
	 * @returns {Frame}
	 */
    callees(call) {
        const {frame, firstChild, sibling} = this.samples.calls;
        const {weight, samples} = this.sums.ofCall;
        return this.frame(call ? frame[call] : -1, weight[call], samples[call], () => {
            const children = [];
            for (let child = firstChild[call]; child; child = sibling[child])
                children.push(this.callees(child));
            return children;
        });
    }

    /**
	 * @param {number} id
	 * @param {number[]} stacks Those that pass through the frame.
	 * @param {number[]} calls For each, its next call outward.
	 * @returns {Frame}
	 */
    callers(id, stacks, calls) {
        const {frame, parent} = this.samples.calls;
        const sum = (/** @type {Float64Array} */ of) => stacks.reduce((a, at) => a + of[at], 0);
        return this.frame(id, sum(this.sums.ofStack.weight), sum(this.sums.ofStack.samples), () => {
            /** @type {Map<number, [number[], number[]]>} */
            const groups = new Map();
            calls.forEach((call, index) => {
                if (!call)
                    return;
                let group = groups.get(frame[call]);
                if (!group)
                    groups.set(frame[call], group = [[], []]);
                group[0].push(stacks[index]);
                group[1].push(parent[call]);
            });
            return [...groups].map(([caller, group]) => this.callers(caller, ...group));
        });
    }

    /**
	 * @param {string} title
	 * @param {'self'|'total'} which
	 * @returns {Column<number>[]}
	 */
    costColumns(title, which) {
        const key = (/** @type {number} */ id) => this.sums[which].weight[id];
        const shareCell = (/** @type {number} */ id) => {
            const share = sayShare(key(id), this.sums.ofCall.weight[0]);
            const cell = make('td', 'number share', share);
            cell.style.setProperty('--part', share);
            return cell;
        };
        const costCell = (/** @type {number} */ id) => numberCell(this.sayWeight(key(id)));
        return [
            {title: `${title} %`, width: 8, isNumber: true, key, cell: shareCell},
            {title, width: 8, isNumber: true, key, cell: costCell},
        ];
    }

    makeTable() {
        const {frames} = this.data;
        const samplesOf = (/** @type {number} */ id) => this.sums.self.samples[id];
        /** @type {Column<number>[]} */
        const columns = [
            ...this.costColumns('Self', 'self'),
            ...this.costColumns('Total', 'total'),
            {
                title: 'Self samples',
                width: 10,
                isNumber: true,
                key: samplesOf,
                cell: id => numberCell(sayCount(samplesOf(id)))
            },
            {
                title: 'Function',
                key: id => frames[id][0],
                cell: id => nameCell(frames[id][0], frames[id][3])
            },
            {
                title: 'Object',
                width: 16,
                key: id => frames[id][2],
                cell: id => make('td', 'plain', frames[id][2])
            },
        ];
        return new Table('table', columns, columns[0]);
    }
}
