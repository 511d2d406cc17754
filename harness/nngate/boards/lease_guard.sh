# Holds the board's lease while lines arrive on stdin, then removes its processes and files.
# Each line says how many boards of a pool the run holds.
# Arguments: parent folder, run, connection, who, seconds until a silent holder's lease expires.
parent=$1 run=$2 me=$3 who=$4 expiry=$5
for place in /data/local/tmp /var/tmp /tmp; do
    [ -z "$parent" ] && [ -d $place ] && [ -w $place ] && parent=$place
done
case $parent in
    "~"*) parent=$HOME${parent#"~"} ;;
    /*) ;;
    *) parent=$PWD/$parent ;;
esac
root=$parent/nngate-board
work=$root/work.$me mark=''
read -r boot </proc/sys/kernel/random/boot_id

end() {
    for _ in 1 2; do
        for found in $(grep -ls "NNGATE_PROCESS=$1" /proc/[0-9]*/environ); do
            found=${found#/proc/}
            kill -9 "${found%/environ}" 2>/dev/null
        done
    done
}

holder() {
    their_run='' their_boot='' their_time=0 them=''
    { read -r their_run their_boot their_time them <"$root/lease"; } 2>/dev/null
}

take() {
    read -r now _ </proc/uptime
    now=${now%.*}
    line="$run $boot $now $who"
    # List the folders before reading the lease, so that a new holder's folder is not in the list.
    set -- "$root"/work.*
    holder
    if [ "$their_run" = "$run" ]; then
        # Overwrite in place, so that no reader finds the file empty.
        echo "$line" 1<>"$root/lease" && return 0
    fi
    expired=''
    if [ -e "$root/lease" ]; then
        # An uptime from before a reboot is useless. Count from when we first saw this value
        # instead.
        [ "$seen" = "$their_run $their_time" ] || seen="$their_run $their_time" since=$now
        [ "$their_boot" = "$boot" ] && since=$their_time
        # A power cut may leave the file empty. A new file is empty only briefly, so wait 3 s.
        [ -n "$them" ] && limit=$expiry || limit=3
        [ $((now - since)) -gt "$limit" ] || return 1
        expired=$root/expired.$boot.$their_run.$their_time
    fi
    # Clean up before writing anything, because files left by other runs may fill the disk.
    for left; do
        case $left in
            "$root/work.$run."* | "$root/work.*") ;;
            *) end "${left##*/work.}."; rm -rf "$left" ;;
        esac
    done
    if [ -n "$expired" ]; then
        # If several runs find the lease expired, only the one that creates this folder takes it.
        [ -d "$expired" ] && return 1
        mkdir "$expired" || { [ -d "$expired" ] && return 1 || return 2; }
        rm -f "$root/lease"
    fi
    mkdir -p "$root" || return 2
    if ! (set -C && echo "$line" >"$root/lease"); then
        holder
        [ -n "$their_run" ] && return 1
        rm -f "$root/lease"
        return 2
    fi
    sync "$root/lease" 2>/dev/null
    return 0
}

# A run that takes the lease removes our work folder. Sending a file creates the folder again, but
# not the mark file, so a missing mark means that we lost the lease.
hold() {
    [ -z "$mark" ] || [ -e "$mark" ] || return 3
    take || return
    [ -n "$mark" ] && return 0
    mkdir -p "$root" && mkdir -m 700 "$work" && true >"$work/.leased" || return 2
    mark=$work/.leased
}

# A run that waits says so in a file. The holder learns of it, and a pool then makes room.
want() {
    echo "$run $now ${held:-0}" 2>/dev/null >"$root/wanted"
}

wanted() {
    asker='' asked=0 asker_holds=0
    { read -r asker asked asker_holds <"$root/wanted"; } 2>/dev/null
    [ -n "$asker" ] && [ "$asker" != "$run" ] && [ "$asked" -le "$now" ] && [ $((now - asked)) -le 3 ]
}

leave() {
    trap '' HUP PIPE TERM
    echo 'nngate evicted'
    end "$me."
    rm -rf "$work"
    holder
    set -- "$root/work.$run."*
    if [ "$their_run" = "$run" ] && [ ! -e "$1" ]; then
        rm -rf "$root"/expired.* "$root/lease" "$root/wanted"
    fi
    [ -z "$mark" ] && rm -f "$root/wanted"
    rmdir "$root" 2>/dev/null
}

trap leave EXIT
trap exit HUP PIPE TERM
while read -r held; do
    had=$mark
    hold
    case $? in
        0) [ -n "$had" ] && wanted && echo "nngate wanted $asker_holds" || echo "nngate held $boot $work" ;;
        1) [ -z "$had" ] && want; echo "nngate busy $them" ;;
        3) echo "nngate evicted" ;;
        *) echo "nngate unwritable $root" ;;
    esac
done
