// The page of one profile: what is chosen on the timeline filters the graph and the table.

const KIND_HUES = [0, 10, 38, 192, 105];
const MOST_THREADS_OFFERED = 500;
const COUNT_COLUMN = 4;

const eventMenu = () => /** @type {HTMLSelectElement} */ (byId('event'));

/** @param {TraceEvent} event */
const isOfOneTime = event => event.heap === 'peak' || event.heap === 'leak';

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
        this.timeline = new Timeline(this.samples.end, data.slice, found => this.takeRange(found));
        // Whoever recorded the heap has come to see it.
        this.event = data.events.find(event => event.heap === 'peak') || data.events[0];
        this.sums = this.samples.sum(this.choice());
        this.flame = new FlameGraph(data.frames, this.root());
        this.table = this.makeTable();

        showHeading(data.command.join(' ') || 'Profile',
            [data.host, data.cpu, data.date, `${sayDuration(data.duration)} long`]);
        byId('timeline-status').textContent = 'Drag over a range of time to see only that' +
            (data.tracks.some(track => track.spans.length) ? ', or click a span.' : '.') +
            (data.heap ? ' Click the heap to see what was live then.' : '');
        byId('event').append(...data.events.map(({name}) => new Option(name)));
        eventMenu().selectedIndex = data.events.indexOf(this.event);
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
        const {events, heap} = this.data;
        const before = this.event;
        this.event = events[eventMenu().selectedIndex];
        // The time up to a moment was never meant as a range.
        if (isOfOneTime(this.event) || (before.heap === 'live' && this.event !== before))
            this.timeline.mark(0, this.samples.end);
        // At the very end, nothing is live in a program that has exited.
        if (heap && this.event.heap === 'live' && this.event !== before && this.isAllTime())
            this.timeline.mark(0, heap.peakTime + 1);
        this.showChoice();
        this.filter();
    }

    isAllTime() {
        const {from, to} = this.timeline.range;
        return to - from === this.samples.end;
    }

    /**
	 * The peak and the leaks have their own times, so any other time asks what was live.
	 * @param {?Finding} [found]
	 */
    takeRange(found) {
        const {events} = this.data;
        const asksForLive = isOfOneTime(this.event) && !this.isAllTime();
        const heap = found && found.heap || (asksForLive && 'live');
        const event = events.find(each => each.heap === heap) || this.event;
        if (event !== this.event) {
            this.event = event;
            eventMenu().selectedIndex = events.indexOf(event);
            this.showChoice();
        }
        this.filter();
    }

    showChoice() {
        const {warnings, notes} = this.data;
        showNotices({warnings: [...this.event.warnings, ...warnings], notes});
        this.table.retitle(COUNT_COLUMN, this.event.heap ? 'Self allocations' : 'Self samples');
        const choice = this.choice();
        const lanes = lanesFor(this.samples, choice);
        this.timeline.show(scale => [...lanes, ...processLanes(this.data, choice.threads, scale)]);
    }

    filter() {
        this.sums = this.samples.sum(this.choice());
        this.showSums();
    }

    saySum() {
        const {weight: [weight], samples: [samples]} = this.sums.ofCall;
        const {heap, isTime, what} = this.event;
        if (!heap || !this.data.heap) {
            const sum = `${this.sayWeight(weight)} ${isTime ? 'of ' : ''}${what}`;
            return samples ? sum + this.saySamples(samples) : 'No samples';
        }
        const {from, to, isSampled, runs} = this.data.heap;
        /** @param {number} time */
        const at = time => `${saySeconds(time, this.data.slice)} s`;
        const moment = this.timeline.range.to;
        if (heap === 'live' && moment <= from)
            return `The heap is known from ${at(from)} on`;
        const which = {
            alloc: 'allocated',
            peak: runs > 1 ? `live at the peaks of ${runs} runs` : 'live at the peak',
            leak: 'live at the end',
            live: `live at ${at(Math.min(moment, to))}`,
        }[heap];
        return samples ? `${isSampled ? 'About ' : ''}${saySize(weight)} ${which}` :
                         `No recorded block was ${which}`;
    }

    showSums() {
        byId('sum').textContent = this.saySum();
        this.flame.show(this.root(), true);
        this.search();
        this.showLegend();
    }

    showLegend() {
        const {frames} = this.data;
        const kinds = new Set(frames.map(([, kind], id) => this.sums.total.weight[id] && kind));
        const states =
            this.event.parts.length > 1 ? this.event.parts.map(([, of]) => STATES[of]) : [];
        /** @type {[string, string][]} */
        const fills = states.map(({hue, name}) => [tint(hue, 1, -5), name]);
        showLegend('states', [...heapLegend(this.data.heap), ...fills]);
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
        return (this.event.heap ? saySize : this.event.isTime ? sayDuration : sayCount)(weight);
    }

    /** @param {number} samples Of the heap, they become allocations. */
    countOf(samples) {
        const {heap} = this.data;
        return heap && this.event.heap ? Math.round(samples / heap.callParts) : samples;
    }

    /** @param {number} samples */
    saySamples(samples) {
        const noun = this.event.heap ? 'allocation' : 'sample';
        return this.event.hasIntervals ? '' : `, ${sayMany(this.countOf(samples), noun)}`;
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
                this.saySamples(samples)];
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
        const samplesOf = (/** @type {number} */ id) => this.countOf(this.sums.self.samples[id]);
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
