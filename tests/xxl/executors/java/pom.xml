<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>jobroll</groupId>
  <artifactId>java-executor</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>com.xuxueli</groupId>
      <artifactId>xxl-job-core</artifactId>
      <version>2.4.2</version>
    </dependency>
  </dependencies>
</project>
