<?xml version='1.0' encoding='utf-8'?>
<testsuites name="nngate" tests="12" time="0.522" failures="0" errors="0">
  <testsuite name="ops: acme==1.0 options-8944fc74 fp32 sim" tests="7" time="0.287" failures="0" errors="0" skipped="2">
    <testcase classname="ops" name="ops/Relu/plain,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.257" />
    <testcase classname="ops" name="ops/Floor/plain,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.006">
      <skipped message="known: unsupported at convert: it has no Floor" type="xfail" />
    </testcase>
    <testcase classname="ops" name="ops/Ceil/plain,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.004">
      <skipped message="known: unsupported at convert: no kernel for Ceil" type="xfail" />
    </testcase>
    <testcase classname="ops" name="ops/Sin/plain,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.005" />
    <testcase classname="ops" name="ops/ArgMax/axis-1+keepdims0,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.007" />
    <testcase classname="ops" name="ops/ArgMax/axis-1+keepdims1,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.004" />
    <testcase classname="ops" name="ops/Gather/open,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.004" />
  </testsuite>
  <testsuite name="models: acme==1.0 options-8944fc74 fp32 sim" tests="4" time="0.232" failures="0" errors="0" skipped="2">
    <testcase classname="models" name="models/photos,onnx==1.24.0,acme,options-8944fc74,fp32,sim" time="0.216">
      <skipped message="known: mismatch at compare: output y for frame10.png, 45 of 48 values differ (and 1 more)" type="xfail" />
    </testcase>
    <testcase classname="models" name="models/beside,onnx==1.24.0,acme,options-8944fc74,fp32,sim" time="0.004" />
    <testcase classname="models" name="models/quantised-wrong,onnx==1.24.0,acme,options-8944fc74,fp32,sim" time="0.007">
      <skipped message="known: mismatch at compare: output y is 6.0 dB above its noise, and needs 12" type="xfail" />
    </testcase>
    <testcase classname="models" name="models/quantised,onnx==1.24.0,acme,options-8944fc74,fp32,sim" time="0.005" />
  </testsuite>
  <testsuite name="spec: acme==1.0 options-8944fc74 fp32 sim" tests="1" time="0.003" failures="0" errors="0" skipped="1">
    <testcase classname="spec" name="spec/test_tanh,onnx==1.24.0,opset13,acme,options-8944fc74,fp32,sim" time="0.003">
      <skipped message="known: mismatch at compare: output y, 60 of 60 values differ" type="xfail" />
    </testcase>
  </testsuite>
</testsuites>