<?xml version="1.0" encoding="UTF-8"?>
<!-- Real ND4J, the judge of regraft's SameDiff files. driver.py copies these jars; nothing is built with Maven. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>regraft</groupId>
  <artifactId>nd4j-driver</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <nd4j>1.0.0-M2.1</nd4j>
    <openblas>0.3.19-1.5.7</openblas>
    <javacpp>1.5.7</javacpp>
    <platform>linux-x86_64</platform>
  </properties>

  <dependencies>
    <dependency><groupId>org.nd4j</groupId><artifactId>nd4j-native</artifactId><version>${nd4j}</version></dependency>
    <dependency><groupId>org.nd4j</groupId><artifactId>nd4j-native</artifactId><version>${nd4j}</version><classifier>${platform}</classifier></dependency>
    <dependency><groupId>org.bytedeco</groupId><artifactId>openblas</artifactId><version>${openblas}</version></dependency>
    <dependency><groupId>org.bytedeco</groupId><artifactId>openblas</artifactId><version>${openblas}</version><classifier>${platform}</classifier></dependency>
    <dependency><groupId>org.bytedeco</groupId><artifactId>javacpp</artifactId><version>${javacpp}</version></dependency>
    <dependency><groupId>org.bytedeco</groupId><artifactId>javacpp</artifactId><version>${javacpp}</version><classifier>${platform}</classifier></dependency>
    <!-- ND4J's TensorFlow importer, which makes test files and is the benchmark's peer. It needs no native library. -->
    <dependency>
      <groupId>org.nd4j</groupId><artifactId>samediff-import-tensorflow</artifactId><version>${nd4j}</version>
      <exclusions>
        <exclusion><groupId>org.nd4j</groupId><artifactId>nd4j-onnxruntime</artifactId></exclusion>
        <exclusion><groupId>org.bytedeco</groupId><artifactId>*</artifactId></exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
