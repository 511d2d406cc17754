# Prints the board's hardware and current state, as `name value` lines.
# Arguments: nngate's folder, and an optional prefix for /sys.
tell() {
    name=$1
    shift
    for file; do
        [ -r "$file" ] && echo "$name $(tr '\000\n' '  ' <"$file")"
    done
}
echo "kernel $(uname -sr)"
echo "machine $(uname -m)"
tell model /proc/device-tree/model /sys/devices/virtual/dmi/id/product_name
tell soc /proc/device-tree/compatible
if command -v getprop >/dev/null; then
    echo "model $(getprop ro.product.model)"
    echo "soc $(getprop ro.board.platform)"
    echo "android $(getprop ro.build.version.release)"
fi
echo "cores $(grep -c '^processor' /proc/cpuinfo)"
grep -E '^Mem(Total|Available)' /proc/meminfo
tell governor "$2"/sys/devices/system/cpu/cpufreq/policy*/scaling_governor
tell cpu_khz "$2"/sys/devices/system/cpu/cpufreq/policy*/scaling_cur_freq
tell npu_hz "$2"/sys/class/devfreq/*npu*/cur_freq
for zone in "$2"/sys/class/thermal/thermal_zone*; do
    # A Jetson's PMIC has no thermometer, and always reads 100 degrees.
    grep -qs '^PMIC-Die' "$zone/type" || tell heat "$zone/temp"
done
tell throttles "$2"/sys/devices/system/cpu/cpu*/thermal_throttle/*_throttle_count
for device in "$2"/sys/class/thermal/cooling_device*; do
    grep -qs '^[1-9]' "$device/cur_state" && tell slowed "$device/type"
done
sed -n 's/^\(model name\|CPU part\)[^:]*:/cpu/p; s/^model\t*:/cpu model/p' /proc/cpuinfo | sort -u
tell npu_driver /sys/kernel/debug/rknpu/version /sys/module/rknpu/version /proc/rknpu/version
echo "disk $(df -Pk "$1" | tail -n 1)"
