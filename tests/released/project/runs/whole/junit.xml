<?xml version='1.0' encoding='utf-8'?>
<testsuites name="nngate" tests="25" time="0.609" failures="0" errors="0">
  <testsuite name="ops: acme==1.0 options-8944fc74 fp32 sim" tests="14" time="0.354" failures="0" errors="0" skipped="6">
    <testcase classname="ops" name="ops/Relu/plain,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.262" />
    <testcase classname="ops" name="ops/Tanh/plain,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.011">
      <skipped message="known: mismatch at compare: output y, 16 of 16 values differ" type="xfail" />
    </testcase>
    <testcase classname="ops" name="ops/Sinh/plain,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.004" />
    <testcase classname="ops" name="ops/Floor/plain,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.005">
      <skipped message="known: unsupported at convert: it has no Floor" type="xfail" />
    </testcase>
    <testcase classname="ops" name="ops/Ceil/plain,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.004">
      <skipped message="known: unsupported at convert: no kernel for Ceil" type="xfail" />
    </testcase>
    <testcase classname="ops" name="ops/Sign/plain,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.004">
      <skipped message="known: unsupported at convert: not on this chip" type="xfail" />
    </testcase>
    <testcase classname="ops" name="ops/Exp/plain,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.004">
      <skipped message="known: error at convert: the tiler found no schedule for /scratch/model-17.onnx" type="xfail" />
    </testcase>
    <testcase classname="ops" name="ops/Cos/plain,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.008">
      <skipped message="known: crash at run: killed by SIGSEGV" type="xfail" />
    </testcase>
    <testcase classname="ops" name="ops/Sin/plain,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.023" />
    <testcase classname="ops" name="ops/ArgMax/axis0+keepdims0,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.009" />
    <testcase classname="ops" name="ops/ArgMax/axis0+keepdims1,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.004" />
    <testcase classname="ops" name="ops/ArgMax/axis-1+keepdims0,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.004" />
    <testcase classname="ops" name="ops/ArgMax/axis-1+keepdims1,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.004" />
    <testcase classname="ops" name="ops/Gather/open,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.008" />
  </testsuite>
  <testsuite name="patterns: acme==1.0 options-8944fc74 fp32 sim" tests="1" time="0.005" failures="0" errors="0" skipped="0">
    <testcase classname="patterns" name="patterns/Conv-Relu/1x1,onnx==1.24.0,opset17,acme,options-8944fc74,fp32,sim" time="0.005" />
  </testsuite>
  <testsuite name="models: acme==1.0 options-8944fc74 fp32 sim" tests="8" time="0.245" failures="0" errors="0" skipped="4">
    <testcase classname="models" name="models/tiny,onnx==1.24.0,opset17,batch1,acme,options-8944fc74,fp32,sim" time="0.025" />
    <testcase classname="models" name="models/photos,onnx==1.24.0,acme,options-8944fc74,fp32,sim" time="0.187">
      <skipped message="known: mismatch at compare: output y for frame10.png, 45 of 48 values differ (and 1 more)" type="xfail" />
    </testcase>
    <testcase classname="models" name="models/cut,onnx==1.24.0,acme,options-8944fc74,fp32,sim" time="0.010" />
    <testcase classname="models" name="models/beside,onnx==1.24.0,acme,options-8944fc74,fp32,sim" time="0.003" />
    <testcase classname="models" name="models/quantised-wrong,onnx==1.24.0,acme,options-8944fc74,fp32,sim" time="0.006">
      <skipped message="known: mismatch at compare: output y is 6.0 dB above its noise, and needs 12" type="xfail" />
    </testcase>
    <testcase classname="models" name="models/quantised,onnx==1.24.0,acme,options-8944fc74,fp32,sim" time="0.005" />
    <testcase classname="models" name="models/zoo,onnx==1.24.0,acme,options-8944fc74,fp32,sim" time="0.005">
      <skipped message="known: mismatch at compare: output y, 6 of 6 values differ" type="xfail" />
    </testcase>
    <testcase classname="models" name="models/reduced,onnx==1.24.0,acme,options-8944fc74,fp32,sim" time="0.004">
      <skipped message="known: mismatch at compare: output b, 3 of 3 values differ" type="xfail" />
    </testcase>
  </testsuite>
  <testsuite name="spec: acme==1.0 options-8944fc74 fp32 sim" tests="2" time="0.005" failures="0" errors="0" skipped="1">
    <testcase classname="spec" name="spec/test_abs,onnx==1.24.0,opset13,acme,options-8944fc74,fp32,sim" time="0.002" />
    <testcase classname="spec" name="spec/test_tanh,onnx==1.24.0,opset13,acme,options-8944fc74,fp32,sim" time="0.003">
      <skipped message="known: mismatch at compare: output y, 60 of 60 values differ" type="xfail" />
    </testcase>
  </testsuite>
</testsuites>